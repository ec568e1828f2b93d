//! A run that leaves items out passes only if a whole run could.

use crate::support::*;

/// `b` fails while the sandbox has the file `broken`.
const B_IS_BROKEN: &str = "[ $JOBRUN_ITEM != b ] || [ ! -e $BOX/broken ]";

fn project(job: &str) -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.write("code/f", "");
    sandbox.write("broken", "");
    sandbox.job(&format!("sources: {{code: {{path: code}}}}\n{job}"));
    sandbox
}

#[test]
fn no_item_is_left_out_if_a_later_phase_may_use_its_files() {
    let build = format!("each: [a, b], max_parallel: 2, run: '{B_IS_BROKEN}; touch $JOBRUN_ITEM.bad'");
    for when in ["success", "always"] {
        let sandbox = project(&format!(
            "phases: [{{name: build, {build}}}, {{name: test, when: {when}, run: '[ ! -e a.bad ]'}}]"
        ));
        sandbox.jobrun("job.yml").exits(1).never_says("--failed");
        sandbox.sh("rm broken");
        sandbox
            .jobrun("rerun last --failed")
            .ends("failed", 1, "phase test")
            .says("since phase test may use their files");
        sandbox.jobrun("job.yml --skip-passed").ends("failed", 1, "phase test");
    }
    let sandbox = project(&format!("phases: [{{{build}, run_all: false}}, {{run: ':'}}]"));
    sandbox.jobrun("job.yml").exits(1);
    sandbox.jobrun("rerun last --failed").says("1 item is left out");
}

#[test]
fn an_export_and_the_artifacts_have_the_files_of_all_items() {
    let list = format!("each: [a, b], max_parallel: 2, run: '{B_IS_BROKEN}; mkdir -p dist; touch dist/$JOBRUN_ITEM'");
    let sandbox =
        project(&format!("phases: [{{{list}, run_all: false}}]\nexports: {{e: {{paths: dist, to: $BOX/e.tar.zst}}}}"));
    sandbox.jobrun("job.yml").exits(1);
    sandbox.sh("rm broken");
    sandbox.jobrun("rerun last --failed").passes();
    assert_eq!(sandbox.sh("tar -tf e.tar.zst | sort | xargs"), "dist/ dist/a dist/b");

    let sandbox = project(&format!("phases: [{{{list}}}]\nartifacts: dist"));
    sandbox.jobrun("job.yml").exits(1);
    sandbox.sh("rm broken");
    sandbox.jobrun("rerun last --failed --artifacts out").passes();
    assert_eq!(sandbox.sh("ls out/dist | xargs"), "a b");
}

#[test]
fn in_a_list_that_keeps_its_order_an_item_that_changes_files_runs_again() {
    let ran_items = |script: &str| {
        let sandbox =
            project(&format!("phases: [{{each: [a, b, c], run: '{script}; {B_IS_BROKEN}'}}]\njunit: out/xml/*.xml"));
        sandbox.jobrun("job.yml").exits(1);
        sandbox.sh("rm broken");
        let rerun = sandbox.jobrun("rerun last --failed");
        (rerun.of_items(0, "attempts").to_string(), rerun.code.unwrap())
    };
    let reports =
        "mkdir -p out/xml __pycache__; touch __pycache__/$JOBRUN_ITEM; echo \"<testsuite/>\" >out/xml/$JOBRUN_ITEM.xml";
    assert_eq!(ran_items(reports), ("[0,1,0]".into(), 0));
    for change in ["touch junk", "mkdir junk", "echo x >f", "rm f"] {
        assert_eq!(ran_items(&format!("[ $JOBRUN_ITEM != a ] || {change}")), ("[1,1,1]".into(), 0), "{change}");
    }
    // Only once `b` passes does it make the file that breaks `c`.
    let late = format!("[ ! -e junk ]; {B_IS_BROKEN}; [ $JOBRUN_ITEM != b ] || touch junk");
    assert_eq!(ran_items(&late), ("[0,1,1]".into(), 1));
}

#[test]
fn a_pass_is_not_reused_after_any_input_has_changed() {
    let list = "{each: [a, b], max_parallel: 2, run: '[ $MODE = lax ]'}";
    let output = "{name: probe, run: 'echo mode=$(cat $BOX/mode) >>$JOBRUN_OUTPUT'}";
    let export = "{run: 'echo MODE=$(cat $BOX/mode) >>$JOBRUN_ENV'}";
    let large = "{each: [a, b], max_parallel: 2, run: 'head -c 3 large | grep lax'}";
    for job in [
        format!("env: {{MODE: '${{{{ changed[0] }}}}'}}\nphases: [{list}]"),
        format!("env: {{MODE: '${{{{ phases.probe.outputs.mode }}}}'}}\nphases: [{output}, {list}]"),
        format!("phases: [{export}, {list}]"),
        format!("secrets: [MODE]\nphases: [{list}]"),
        format!("phases: [{large}]"),
    ] {
        let sandbox = project(&job);
        let run = |mode: &str| {
            sandbox.env("MODE", mode).write("mode", mode);
            if job.contains("large") {
                sandbox.sh("cp mode code/large; truncate -s 65M code/large; touch -d 2020-01-01 code/large");
            }
            sandbox.jobrun("job.yml --skip-passed --changed mode")
        };
        run("lax").passes();
        run("lax").passes().says("2 items are left out");
        assert_eq!(run("strict").code, Some(1), "{job}");
    }
}

#[test]
fn nothing_is_reused_if_the_code_is_not_known_or_the_item_has_failed_since() {
    let list = format!("phases: [{{each: [a, b], run: '{B_IS_BROKEN}'}}]");
    let sandbox = Sandbox::on_host();
    sandbox.job(&list).jobrun("job.yml").passes();
    sandbox.write("broken", "");
    sandbox.jobrun("job.yml --skip-passed").exits(1).says("the code is not known to be the same");
    assert_eq!(sandbox.jobrun("rerun last --failed").of_items(0, "attempts").to_string(), "[1,1]");

    let sandbox = project(&list);
    sandbox.sh("mv broken later");
    sandbox.jobrun("job.yml").passes();
    sandbox.sh("mv later broken");
    sandbox.jobrun("job.yml").exits(1);
    sandbox.jobrun("job.yml --skip-passed").exits(1).says("1 item is left out");
}

#[test]
fn the_count_of_tests_says_that_those_of_earlier_passes_are_left_out() {
    let report = r#"echo "<testsuite><testcase name=\"$JOBRUN_ITEM\"/></testsuite>" >$JOBRUN_ITEM.xml"#;
    let sandbox = project(&format!(
        "phases: [{{each: [a, b, c], run: '{report}; {B_IS_BROKEN}'}}]\njunit: '*.xml'\nartifacts: '*.xml'"
    ));
    sandbox.jobrun("job.yml").says("tests: 3 passed, 0 failed, 0 skipped\n");
    sandbox
        .jobrun("rerun last --failed")
        .says("1 passed, 0 failed, 0 skipped; the tests of 2 items that passed earlier are left out");
}

#[test]
fn a_run_whose_cached_source_lost_a_file_has_no_verdict_and_no_pass_to_reuse() {
    let sandbox = Sandbox::on_host();
    cache::archive(&sandbox, "one", 1);
    let clean = "[ ! -e $BOX/cleaner ] || rm -f $BOX/home/cache/sources-v1/*/tree/d/f";
    sandbox.job(&format!(
        "sources: {{s: {{archive: a.tar}}}}\nphases: [{{each: [a, b], max_parallel: 2, run: '{clean}; {B_IS_BROKEN}'}}]"
    ));
    for (again, has_failure) in [("job.yml --skip-passed", false), ("rerun last --failed", true)] {
        sandbox.sh(if has_failure { "touch cleaner broken" } else { "touch cleaner" });
        let ran = sandbox.jobrun("job.yml");
        assert_eq!(ran.ends("fault", 125, "deleted or changed during the run").result["fault"], "source");
        sandbox.sh("rm -f cleaner broken");
        sandbox.jobrun(again).passes().never_says("left out");
    }
}

#[test]
fn a_file_that_only_has_the_name_of_a_report_is_a_change() {
    let sandbox = project(
        "junit: '**/*.xml'
phases: [{each: [a, b], run: 'if [ $JOBRUN_ITEM = a ]; then echo bad >config.xml; else [ ! -s config.xml ]; fi'}]",
    );
    sandbox.jobrun("job.yml").exits(1);
    sandbox.jobrun("rerun last --failed").exits(1);
}

#[test]
fn on_the_host_a_link_out_of_the_source_makes_the_code_unknown() {
    let sandbox = project("phases: [{each: [a], run: sh lib/test}]");
    sandbox.sh("mkdir lib; echo true >lib/test; ln -s $PWD/lib code/lib");
    sandbox.jobrun("job.yml").passes();
    sandbox.write("lib/test", "exit 4");
    assert!(sandbox.jobrun("job.yml --skip-passed").exits(4).of_items(0, "label")[0].is_null());
}

#[test]
fn a_pass_on_the_healthy_cards_is_not_reused_for_all_of_them() {
    let kind = format!("kind{}", fastrand::u32(..));
    let sandbox = project(&format!(
        "devices: {{kind: {kind}, count: all}}\nphases: [{{each: [a], run: '[ $JOBRUN_DEVICES = 0 ]'}}]"
    ));
    let check = format!("! echo $JOBRUN_DEVICES | grep 1 || [ ! -e {} ]", sandbox.path("broken").display());
    sandbox.write(
        "config.yml",
        format!("device_kinds: {{{kind}: {{check: '{check}'}}}}\nrunners: {{own: {{host: true, devices: {{{kind}: [0, 1]}}}}}}"),
    );
    sandbox.jobrun("job.yml").passes();
    sandbox.sh("rm broken");
    sandbox.jobrun("job.yml --skip-passed").exits(1);
}

#[test]
fn a_rerun_does_not_pass_by_leaving_out_what_had_failed() {
    let sandbox = Sandbox::on_host();
    let list = "{name: list, run: 'echo tests=$(cat $BOX/list) >>$JOBRUN_OUTPUT'}";
    for (phase, missing) in [
        ("each: '${{ phases.list.outputs.tests | split }}'", "the item wide of phase test"),
        ("each: [one, wide], if: item in phases.list.outputs.tests", "the item wide of phase test"),
        ("if: \"'wide' in phases.list.outputs.tests\"", "phase test"),
    ] {
        let run = "'[ \"$JOBRUN_ITEM\" = one ] || [ -e $BOX/cured ]'";
        sandbox.job(&format!("phases: [{list}, {{name: test, {phase}, run: {run}}}]"));
        sandbox.sh("rm -f cured; echo one wide >list");
        sandbox.jobrun("job.yml").exits(1);
        sandbox.write("list", "one");
        for flags in ["--failed", ""] {
            sandbox.jobrun(&format!("rerun last {flags}")).exits(2).says(&format!("{missing} failed there"));
        }
        sandbox.sh("touch cured; echo one wide >list");
        sandbox.jobrun("rerun last").passes();
    }
}

#[test]
fn a_run_with_a_secret_in_a_parameter_suggests_no_rerun() {
    let sandbox = Sandbox::on_host();
    sandbox.env("TOKEN", "hunter2hunter2").job("secrets: [TOKEN]\nparams: {p: {default: x}}\nphases: [{run: exit 1}]");
    sandbox.jobrun("job.yml -p p=hunter2hunter2").exits(1).never_says("jobrun rerun").says("-p 'p=***'");
}
