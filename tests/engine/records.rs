//! `ps`, `logs` and `cancel` on a run that is going on. `tests/cli` has the rest about records.

use serde_json::json;

use crate::support::*;

#[test]
fn a_live_run_is_listed_followed_and_found_by_the_start_of_its_id() {
    let sandbox = Sandbox::new();
    let other = Sandbox::new();
    sandbox.jobrun("logs").is_refused("there is no run `last`");
    sandbox.job(
        "container: {image: test/full, options: -v $BOX:/box}\nphases:
  - {name: one, run: 'echo first; echo \"==> two\"; echo fake'}
  - {name: two, run: 'echo second; until [ -e /box/go ]; do sleep 0.1; done; echo third'}",
    );
    let mut started = sandbox.start("job.yml");
    let run = started.wait_for("second\n").run_id().unwrap();
    let seen = |sandbox: &Sandbox| {
        sandbox.jobrun("ps --json").json().as_array().unwrap().iter().find(|seen| seen["run"] == run).cloned().unwrap()
    };
    assert_eq!((&seen(&sandbox)["phase"], &seen(&sandbox)["runner"]), (&json!("two"), &json!("docker")));
    assert!(seen(&other)["about"].as_str().unwrap().starts_with("job by root@"));
    assert_eq!(sandbox.jobrun("runs --json").json()[0]["status"], "running");
    let mut following = sandbox.start(&format!("logs -f {} --phase two", run[..4].to_uppercase()));
    following.wait_for("second\n");
    sandbox.write("go", "");
    let ran = started.finish();
    following.wait().exits(0).says("second\nthird\n").says("<== two: passed").never_says("fake").never_says("| phase");
    assert_eq!(sandbox.jobrun("logs last").stdout.as_bytes(), ran.log());
    assert!(sandbox.jobrun("logs --phase on").stderr.contains("did you mean `one`"));
    sandbox.jobrun("runs job").exits(0).says(&run).says("passed");
    sandbox.jobrun("ps").exits(0).never_says(&run);
    let mut started = sandbox.job("phases: [{run: echo ready; sleep 600}]").start("job.yml");
    other.jobrun(&format!("cancel {}", &started.wait_for("ready\n").run_id().unwrap()[..8])).exits(0);
    started.finish().ends("cancelled", 130, "through the engine");
}
