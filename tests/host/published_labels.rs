//! Machines that publish to one place learn from each other's runs.

use serde_json::{Value, json};

use crate::support::*;

/// An item fails if the code or the machine's file `weather` names it.
const JOB: &str = r#"repo: o/r
env: {SHA: '${{ sha }}'}
phases:
  - each: [a, b, c]
    quarantine: '${{ history.flaky }}'
    run: '! grep -qx $JOBRUN_ITEM $HOME/code $HOME/weather'"#;

fn machines(site: &Site) -> [Sandbox; 2] {
    [(); 2].map(|()| {
        let sandbox = site.machine();
        sandbox.job(JOB).write("weather", "");
        sandbox
    })
}

/// The commit is named by what it breaks.
fn run(machine: &Sandbox, broken: &str, flags: &str) -> Ran {
    machine.write("code", broken.chars().map(|item| format!("{item}\n")).collect::<String>());
    machine.jobrun(&format!("job.yml --branch main --sha 0000{broken} {flags}"))
}

#[test]
fn a_branchs_run_on_one_machine_labels_a_pull_requests_on_another() {
    let site = Site::start();
    let [first, second] = machines(&site);
    let main = run(&first, "a", "");
    let ran = run(&second, "ab", "--pr 1");
    assert_eq!(ran.of_items(0, "label"), json!(["fails_on_base", "new", null]), "{ran}");
    ran.says(&format!("it passed on main at 0000a, in run {}", main.run));
    // The other machine's run is none of this one's own.
    assert_eq!(second.jobrun("stats --json").json()["runs"], 1);
    assert_eq!(second.jobrun("runs --json").json().as_array().unwrap().len(), 1);
    // It is remembered after it has expired.
    site.sh(&format!("rm -r {}", main.run));
    assert_eq!(run(&second, "c", "--pr 2").of_items(0, "label")[2], "new");
}

#[test]
fn a_pull_request_excuses_nobody() {
    let site = Site::start();
    let [first, second] = machines(&site);
    first.write("weather", "a\n");
    run(&first, "b", "--pr 1").exits(1);
    first.write("weather", "");
    first.jobrun("rerun last").exits(1);
    run(&first, "c", "--item c").exits(1);
    for pull_request in ["--pr 1", "--pr 2"] {
        assert_eq!(run(&second, "abc", pull_request).exits(1).of_items(0, "label"), json!([null, null, null]));
    }
}

#[test]
fn another_machines_flake_is_a_label_but_changes_no_verdict() {
    let site = Site::start();
    let [first, second] = machines(&site);
    first.write("weather", "a\n");
    run(&first, "", "").exits(1);
    first.write("weather", "");
    first.jobrun("rerun last --failed").passes();
    run(&first, "a", "--pr 1").passes();
    for _ in 0..2 {
        assert_eq!(run(&second, "a", "--pr 1").exits(1).of_items(0, "label")[0], "flaky");
    }
}

#[test]
fn a_pass_on_another_machine_is_neither_reused_nor_a_flake() {
    let site = Site::start();
    // Two homes with the same variables, so that all inputs are equal.
    let [machine, _] = machines(&site);
    let passed = run(&machine, "", "");
    machine.env("JOBRUN_HOME", machine.path("second").display()).write("weather", "a\n");
    for _ in 0..2 {
        let ran = run(&machine, "", "--skip-passed");
        assert_eq!(ran.exits(1).result["inputs"], passed.result["inputs"]);
        assert_ne!(ran.of_items(0, "label")[0], "flaky");
        assert_ne!(ran.of_items(0, "label")[0], Value::Null);
        ran.never_says(&format!("passed in run {}", passed.run));
    }
}

#[test]
fn a_published_run_that_cannot_be_read_does_not_hide_the_others() {
    let site = Site::start();
    let [first, second] = machines(&site);
    run(&first, "a", "");
    let [expired, later] = ["b", "c"].map(|broken| run(&first, broken, "").run);
    site.sh(&format!("rm -r {expired}; echo '{{\"version\": 2}}' >{later}/run.json"));
    let ran = run(&second, "a", "--pr 1");
    assert_eq!(ran.exits(1).says("it is of version 2").of_items(0, "label")[0], "fails_on_base");
}
