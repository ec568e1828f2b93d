//! Which files become artifacts, and where they go.

use serde_json::json;

use crate::support::*;

const BUILD: &str = "phases:
  - run: mkdir -p dist/sub a/build/reports real; touch dist/{a.whl,b.key,sub/c} a/build/reports/r real/f; ln -s ../real dist/link";

fn collect(artifacts: &str) -> Ran {
    Sandbox::on_host().run(&format!("{BUILD}\nartifacts: {artifacts}"))
}

#[test]
fn patterns_work_as_in_other_ci_tools() {
    for (patterns, names) in [
        (r#"[dist, "!dist/*.key"]"#, json!(["dist/a.whl", "dist/sub/c"])),
        (r#"["!**/sub", "!**/*.key", dist/*]"#, json!(["dist/a.whl"])),
        ("|\n  dist/*.whl\n  real/", json!(["dist/a.whl", "real/f"])),
        (r#"["**/build/reports"]"#, json!(["a/build/reports/r"])),
        (r#"["*/build"]"#, json!(["a/build/reports/r"])),
    ] {
        assert_eq!(collect(patterns).passes().result["artifacts"], names, "{patterns}");
    }
}

#[test]
fn what_is_not_collected_is_in_the_warnings() {
    let warnings = collect("[dist, none/*]").passes().result["warnings"].to_string();
    assert!(warnings.contains("nothing matches none/*") && warnings.contains("dist/link is left out"), "{warnings}");
    collect("[dist, dist/link]").says("artifact: dist/link/f").never_says("warning");
}

#[test]
fn a_pattern_that_cannot_work_is_refused_before_the_job_runs() {
    collect("[~/logs]").is_refused("no shell expands");
    collect("[$HOME/logs]").is_refused("no shell expands");
    collect(r#"["!*.key"]"#).is_refused("only leave files out");
}

#[test]
fn a_directory_gets_one_runs_artifacts_and_loses_no_other_file() {
    let sandbox = Sandbox::on_host();
    sandbox.job("artifacts: [d]\nphases: [{run: 'mkdir d; for name in $NAMES; do echo job >d/$name; done'}]");
    let run = |names: &str| sandbox.jobrun(&format!("job.yml --artifacts out -e 'NAMES={names}'"));
    let content = || sandbox.sh("cd out; grep -r . * | sort | xargs");
    sandbox.write("out/d/taken", "mine\n");
    run("old edited taken").passes().says("is now");
    sandbox.write("out/d/edited", "mine\n");
    run("new").passes();
    assert_eq!(content(), "d/edited:mine d/new:job d/taken.~1~:mine");
    run("").passes();
    assert_eq!(content(), "d/edited:mine d/taken.~1~:mine");
}

#[test]
fn secrets_are_overwritten_in_artifacts() {
    let sandbox = Sandbox::on_host();
    sandbox.env("KEY", "s3<cret&'key").job(
        r#"secrets: [KEY]
artifacts: [d]
phases:
  - run: |
      mkdir d; cd d; late=$(echo later | rev)-value
      echo "<a b='s3&lt;cret&amp;&#39;key'>$KEY</a>" >report.xml
      printf %s "$KEY" | base64 >encoded
      echo "=$late=" >added; echo "::add-mask::$late"
      { head -c 1048570 /dev/zero; printf %s "$KEY"; head -c 3000000 /dev/zero; } >binary
      echo fine >clean; touch "name-$late""#,
    );
    for flag in ["", "--artifacts out"] {
        let ran = sandbox.jobrun(&format!("job.yml {flag}"));
        let stored = if flag.is_empty() { ran.record.join("artifacts/d") } else { sandbox.path("out/d") };
        assert_eq!(
            sh(&stored, "cat report.xml encoded added clean; tr -d '\\0' <binary; wc -c <binary; ls -d name*"),
            "<a b='***********************'>************</a>\n****************\n=***********=\nfine\n\
             ************4048582\nname-***"
        );
        ran.passes().says("warning: the artifact d/report.xml had a secret").never_says("d/clean had");
    }
}

#[test]
fn an_earlier_runners_artifact_stays_if_it_cannot_be_moved_to_the_record() {
    let sandbox = Sandbox::without_engine();
    sandbox.config("runners: {a: {host: true}, b: {host: true}}").job(
        "artifacts: [log]\nphases:
  - fault_on: [9]
    run: if mkdir $BOX/tried; then echo first >log; touch $BOX/home/runs/$JOBRUN_RUN_ID/artifacts-1; exit 9; fi",
    );
    sandbox.jobrun("job.yml --runner a,b").passes();
    assert_eq!(sandbox.sh("cat home/runs/*/artifacts/log"), "first");
}

#[test]
fn a_result_or_a_page_replaces_only_an_earlier_one() {
    let sandbox = Sandbox::on_host();
    sandbox.job("phases: [{run: ':'}]");
    for (line, name) in [
        ("job.yml --result a/r.json", "a/r.json"),
        ("report -o b/page.html", "b/page.html"),
        ("stats --html c/page.html", "c/page.html"),
        ("man d", "d/jobrun-gc.1"),
    ] {
        sandbox.write(name, "mine");
        assert!(sandbox.jobrun(line).exits(0).stderr.contains(&format!("{name}.~1~")), "{line}");
        assert_eq!(sandbox.jobrun(line).exits(0).stderr, "", "{line}");
        assert_eq!(sandbox.sh(&format!("cat {name}.~*")), "mine", "{line}");
    }
    assert_eq!(sandbox.jobrun("init job.yml").code, Some(2));
}

#[test]
fn a_result_goes_through_a_link_only_to_an_earlier_result_or_a_stream() {
    let sandbox = Sandbox::on_host();
    sandbox.job("phases: [{run: ':'}]").jobrun("job.yml --result earlier").passes();
    sandbox.sh("ln -s earlier to-result; echo mine >notes; ln -s notes to-notes");
    let ran = sandbox.jobrun("job.yml --result to-result");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&sandbox.read("earlier")).unwrap()["run"], ran.run);
    sandbox.jobrun("job.yml --result to-notes").passes();
    assert_eq!(sandbox.read("notes"), "mine\n");
    assert!(sandbox.jobrun("job.yml --result /dev/stderr").stderr.contains(r#""status": "passed""#));
}

#[test]
fn a_skipped_run_and_a_gate_leave_earlier_artifacts_alone() {
    let sandbox = Sandbox::on_host();
    sandbox.job("params: {kept: {default: out/app}}\nskip: [{exists: '${{ params.kept }}'}]\nartifacts: app\nphases: [{run: echo built >app}]");
    for flags in ["--artifacts out", "--artifacts out", "--artifacts out --gate -p kept=none"] {
        sandbox.jobrun(&format!("job.yml {flags}")).exits(0);
        assert_eq!(sandbox.sh("cat out/app"), "built");
    }
}
