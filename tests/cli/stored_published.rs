//! Published runs in version 1 of their format, without the files that only a browser reads.
//!
//! Both items passed on main. In pull request 7, `gelu` failed. An item fails if the file `broken` names it.

use serde_json::json;

use crate::support::*;

const OF_MAIN: &str = "1daaead9ed38";
const OF_PULL_REQUEST: &str = "305dd6263091";

/// A machine that publishes to a copy of them, as if they had run today.
fn beside_them() -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.sh(&format!("cp -r {}/tests/stored/published-v1/. .", env!("CARGO_MANIFEST_DIR")));
    let started = jiff::Timestamp::now();
    sandbox.sh(&format!(r#"sed -i 's/"started":"[^"]*"/"started":"{started}"/' runs/*/run.json"#));
    sandbox.config(&format!("publish: {{to: '{}'}}", sandbox.path("runs").display()));
    sandbox.write("broken", "gelu\n");
    sandbox
}

#[test]
fn they_give_labels() {
    let ran = beside_them().jobrun("suite.yml --pr 8 --sha cccc --branch main");
    ran.exits(1).says(&format!("new: it passed on main at aaaaaaaaaaaa, in run {OF_MAIN}")).never_says("warning");
}

#[test]
fn they_can_be_run_again() {
    let sandbox = beside_them();
    let run = sandbox.path("runs").join(OF_PULL_REQUEST);
    let ran = sandbox.jobrun(&format!("rerun {} --failed --trust", run.display()));
    assert_eq!(ran.exits(1).of_items(0, "status"), json!(["passed", "failed"]), "{ran}");
    assert_eq!(ran.of_items(0, "reused"), json!([OF_PULL_REQUEST, null]));
}
