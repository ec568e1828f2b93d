//! JUnit reports as tools write them.

use serde_json::json;

use crate::support::*;

fn report(encoding: &str, name: &str) -> String {
    let case = format!(r#"<testcase name="{name}"><failure message="Failed">want 3, got 4</failure></testcase>"#);
    format!(r#"<?xml version="1.0" encoding="{encoding}"?><testsuite>{case}</testsuite>"#)
}

#[test]
fn a_report_is_read_in_the_encoding_that_it_declares() {
    let sandbox = Sandbox::on_host();
    let cases = [("GBK", "算子"), ("ISO-8859-1", "café"), ("UTF-16", "算子é")];
    for (encoding, name) in cases {
        sandbox.write("report", report(encoding, name));
        sandbox.sh(&format!("iconv -f UTF-8 -t {encoding} report >{encoding}.xml"));
    }
    // .NET declares this for text that it then saves as UTF-8.
    sandbox.write("wrong.xml", report("utf-16", "é"));
    let ran = sandbox.run("junit: ['*.xml']\nphases: [{run: cp $BOX/*.xml .}]");
    let failures = ["算子", "café", "算子é", "é"]
        .map(|name| json!({"name": name, "message": "want 3, got 4", "label": null, "evidence": null}));
    assert_eq!(ran.passes().result["tests"]["failures"], json!(failures), "{ran}");
}

#[test]
fn a_report_that_is_too_large_costs_no_other() {
    let sandbox = Sandbox::on_host();
    sandbox.write("b.xml", report("UTF-8", "kept"));
    let ran = sandbox.run("junit: ['*.xml']\nphases: [{run: cp $BOX/b.xml .; truncate -s 65M a.xml}]");
    ran.says("a.xml is left out: it goes past the limit of 64 MiB").says("failed test: kept");
}

#[test]
fn an_item_that_crashes_is_named_with_its_signal_beside_the_counts() {
    let job = r#"junit: ['*.xml']
phases:
  - name: t
    each: [good, bad]
    run: |
      [ $JOBRUN_ITEM = bad ] || exec echo '<testsuite><testcase name="a"/></testsuite>' >good.xml
      echo 'Current thread 0x7f (most recent call first):'; echo '  File "test_a.py", line 3 in test_gelu'
      seq 30; kill -SEGV $$"#;
    let ran = Sandbox::on_host().run(job);
    ran.ends("failed", 139, "exited with 139 (SIGSEGV)").says("tests: 1 passed, 0 failed");
    ran.says("tests: t [bad] died of SIGSEGV, so it probably left no report").says("|   File \"test_a.py\"");
}

/// The passed, failed and skipped tests, and the names of the flaky ones.
fn counts(ran: &Ran) -> String {
    let tests = &ran.result["tests"];
    let flaky = tests["flaky"].as_array().unwrap_or_else(|| panic!("{ran}")).iter().map(|test| &test["name"]);
    format!("{} {} {} {}", tests["passed"], tests["failed"], tests["skipped"], json!(Vec::from_iter(flaky)))
}

#[test]
fn a_test_counts_once_however_often_its_tool_has_tried_it() {
    let sandbox = Sandbox::on_host();
    let case = |name: &str, children: &str| format!("<testcase name='{name}'>{children}</testcase>");
    let passed = |name| case(name, "");
    let failed = |name| case(name, "<failure message='no'/>");
    let reruns =
        [passed("bad"), passed("bad"), failed("bad"), passed("flaky"), passed("flaky"), passed("good")].concat();
    let surefire = [
        case("a", "<flakyFailure message='no'><stackTrace>at A</stackTrace></flakyFailure>"),
        case("b", "<flakyError type='IOException'/>"),
        case("c", "<failure message='no'/><rerunFailure message='no'/><rerunError message='no'/>"),
    ];
    let teardown = failed("a") + &case("a", r#"<error message='failed on teardown with "OSError"'/>"#);
    let rows = [
        ("pytest-rerunfailures", "name='pytest' tests='3'", reruns.clone(), r#"2 1 0 ["flaky"]"#),
        ("the same, with junit_suite_name", "name='own' tests='3'", reruns.clone(), r#"2 1 0 ["flaky"]"#),
        ("the same, with subtests", "name='pytest' tests='9'", reruns, r#"2 1 0 ["flaky"]"#),
        ("Surefire", "tests='3'", surefire.concat(), r#"2 1 0 ["a","b"]"#),
        ("a failure and a teardown's error", "name='pytest' tests='1'", teardown, "0 1 0 []"),
        ("pytest --keep-duplicates", "name='pytest' tests='2'", passed("a").repeat(2), "2 0 0 []"),
        ("two tests of one name", "tests='2'", failed("a") + &passed("a"), "1 1 0 []"),
        ("two suites", "", format!("<testsuite>{}</testsuite>{}", failed("a"), passed("a")), "1 1 0 []"),
        ("two tries", "", failed("a") + &passed("a"), r#"1 0 0 ["a"]"#),
        ("a skip in ctest's words", "", case("a", "<skipped message='Unable to find a GPU'/>"), "0 0 1 []"),
    ];
    let mut wrong = Vec::new();
    for (what, attributes, cases, expected) in rows {
        sandbox.write("r.xml", format!("<testsuite {attributes}>{cases}</testsuite>"));
        let found = counts(&sandbox.run("junit: [r.xml]\nphases: [{run: cp $BOX/r.xml .}]"));
        if found != expected {
            wrong.push(format!("{what}: {found}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

/// Each item has two tries. `report FILE CHILD` writes a report with the one test `t`, and all have one size.
fn with_retries(sandbox: &Sandbox, items: &str, script: &str) -> Ran {
    sandbox.run(&format!(
        r#"junit: ['*.xml']
phases:
  - each: {items}
    retry: {{attempts: 2}}
    run: |
      report() {{ echo "<testsuite><testcase name='t'><$2/></testcase></testsuite>" >$1; [ $2 != failure ]; }}
      try=$(mkdir $JOBRUN_ITEM.tried 2>/dev/null && echo 1 || echo 2)
      case $JOBRUN_ITEM$try in {script} esac"#
    ))
}

#[test]
fn only_an_items_own_retry_makes_a_test_flaky() {
    let sandbox = Sandbox::on_host();
    let rows = [
        ("a1) report a.xml failure;; a2) report a.xml nothing;; b*) report b.xml failure;;", r#"1 1 0 ["t"]"#),
        ("a1) report 1.xml failure;; a2) rm 1.xml; report 2.xml nothing;;", r#"1 0 0 ["t"]"#),
        ("a1) report a.xml failure;; a2) report a.xml nothing;; b*) mv a.xml all.xml;;", r#"1 0 0 ["t"]"#),
        ("a1) report a.xml failure;; a2) rm a.xml; false;; b*) report b.xml nothing;;", "1 1 0 []"),
        ("a*) report both.xml failure;; b*) report both.xml nothing;;", "1 1 0 []"),
        ("a*) report a.xml failure;; b*) report b.xml nothing;;", "1 1 0 []"),
    ];
    let found = rows.map(|(script, _)| (script, counts(&with_retries(&sandbox, "[a, b]", script))));
    assert_eq!(found, rows.map(|(script, expected)| (script, expected.to_owned())));
}

const FAILS_ONCE: &str = "*1) report $JOBRUN_ITEM.xml failure;; *2) report $JOBRUN_ITEM.xml nothing;;";

#[test]
fn a_retry_reads_only_the_reports_that_have_changed() {
    let sandbox = Sandbox::on_host();
    sandbox.tool("cat", &format!("echo \"$*\" >>{}; exec /bin/cat \"$@\"", sandbox.path("read").display()));
    let ran = with_retries(&sandbox, "[a, b, c, d, e, f, g, h, i, j, k, l]", FAILS_ONCE);
    // Each is read after both tries, and at the job's end.
    let reads = sandbox.read("read").matches(".xml").count();
    assert!((2 * 12..4 * 12).contains(&reads), "{reads}");
    assert_eq!(counts(&ran), format!("12 0 0 {}", json!(vec!["t"; 12])));
}

#[test]
fn a_report_that_is_rewritten_within_one_second_is_read_again() {
    let sandbox = Sandbox::on_host();
    // Only the look after the retry can see that `a` has passed.
    let script = "a1) report a.xml failure;; a2) report a.xml nothing;; b*) rm a.xml;;";
    for stat in ["shift 3; printf '7 70 2026-01-01 00:00:00.000000000 +0000%s\\n' \"$@\"", "exit 127"] {
        sandbox.tool("stat", &format!("case $* in *.xml) {stat};; *) exec /usr/bin/stat \"$@\";; esac"));
        assert_eq!(counts(&with_retries(&sandbox, "[a, b]", script)), r#"1 0 0 ["t"]"#, "{stat}");
    }
}

#[test]
fn a_report_that_an_earlier_run_left_in_a_cache_is_not_counted() {
    let sandbox = Sandbox::on_host();
    sandbox.write("report", report("UTF-8", "t"));
    let run =
        |script: &str| sandbox.run(&format!("caches: {{b: build}}\njunit: build/*.xml\nphases: [{{run: {script}}}]"));
    for _ in 0..2 {
        assert_eq!(run("cp $BOX/report build/r.xml").result["tests"]["failed"], 1);
    }
    assert!(run("exit 2").says("it was there before this run").result["tests"].is_null());
}
