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
fn a_folder_gets_one_runs_artifacts_and_loses_no_other_file() {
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
