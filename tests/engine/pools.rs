//! Several machines that work as one. `src/job/tests/placement.rs` has more of the choices.

use std::fs;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use crate::support::*;

/// It builds until the sandbox has the file `built`, and then holds its cards until it has `tested`.
fn job(devices: &str) -> String {
    format!(
        "container: {{image: test/busybox, options: -v $BOX:/box}}\n{devices}\nphases:
  - run: echo building; until [ -e /box/built ]; do sleep 0.2; done
  - run: echo testing; until [ -e /box/tested ]; do sleep 0.2; done
    {}",
        if devices.is_empty() { "" } else { "needs_devices: true" }
    )
}

fn way(ran: &Ran) -> String {
    let brief = |attempt: &Value| ["runner", "status"].map(|field| attempt[field].as_str().unwrap()).join(" ");
    Vec::from_iter(ran.result["attempts"].as_array().unwrap().iter().map(brief)).join(", ")
}

fn start_building(sandbox: &Sandbox, count: usize) -> Vec<Started<'_>> {
    let mut runs = Vec::from_iter((0..count).map(|_| sandbox.start("job.yml")));
    runs.iter_mut().for_each(|run| _ = run.wait_for("building\n"));
    runs
}

fn let_all_end(sandbox: &Sandbox, runs: Vec<Started>) -> Vec<String> {
    sandbox.sh("touch built tested");
    let mut ways = Vec::from_iter(runs.into_iter().map(|run| way(run.finish().passes())));
    sandbox.sh("rm built tested");
    ways.sort();
    ways
}

#[test]
fn jobs_that_start_together_are_spread_while_they_build_and_a_killed_machine_loses_none() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(&sandbox, &[4, 2, 2]);
    let runs = start_building(sandbox.job(&job("devices: {kind: gpu, count: 2}")), 4);
    assert_eq!(let_all_end(&sandbox, runs), ["m0 passed", "m0 passed", "m1 passed", "m2 passed"]);

    let runs = start_building(sandbox.job(&job("")), 3);
    assert_eq!(let_all_end(&sandbox, runs), ["m0 passed", "m1 passed", "m2 passed"]);

    let mut runs = start_building(sandbox.job(&job("devices: {kind: gpu, count: 2}")), 4);
    sandbox.write("built", "");
    runs.iter_mut().for_each(|run| _ = run.wait_for("testing\n"));
    fleet.machines[0].kill();
    for run in runs.iter_mut().filter(|run| run.output().contains("runner: m0")) {
        run.wait_for("falling back to");
    }
    sandbox.write("tested", "");
    let ends = Vec::from_iter(runs.into_iter().map(Started::finish));
    let mut ways = Vec::from_iter(ends.iter().map(|ran| way(ran.passes())));
    ways.sort();
    assert_eq!(ways, ["m0 fault, m1 passed", "m0 fault, m2 passed", "m1 passed", "m2 passed"]);
    // A job that has only looked at that machine has nothing to do with its end.
    for ran in ends.iter().filter(|ran| !way(ran).contains("m0")) {
        assert_eq!(ran.result["warnings"], json!([]), "{ran}");
    }
    assert_eq!([fleet.things_on(1), fleet.things_on(2)], ["", ""]);
}

#[test]
fn a_hung_engine_a_hung_tool_and_bad_cards_are_passed_over() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(&sandbox, &[2, 2]);
    let [first, _] = &fleet.machines[..] else { unreachable!() };
    sandbox.sh("touch built tested");
    sandbox.job(&job("devices: {kind: gpu, count: 2}"));
    for (file, why) in
        [("sick0", "card 0 is unhealthy"), ("busy0", "m0 has 0 of 1 cards"), ("hang", "m0 has 0 of perhaps")]
    {
        fs::write(first.path(file), "").unwrap();
        assert_eq!(way(sandbox.jobrun("job.yml").passes().says(why)), "m1 passed");
        fs::remove_file(first.path(file)).unwrap();
    }
    first.signal(SIGSTOP);
    let ran = sandbox.jobrun("job.yml");
    first.signal(SIGCONT);
    assert_eq!(way(ran.passes().says("m0: it has not answered in time")), "m1 passed");
    eventually("the cleanup", || fleet.things_on(0).is_empty() && fleet.things_on(1).is_empty());
}

#[test]
fn a_drained_machine_hands_on_its_waiting_jobs_and_gets_no_new_one() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(&sandbox, &[2, 2]);
    fleet.share_with(&sandbox, &json!({}));
    sandbox.job(&job("devices: {kind: gpu, count: 2}")).write("built", "");
    let mut runs = vec![sandbox.start("job.yml")];
    runs[0].wait_for("testing\n");
    runs.push(sandbox.start("job.yml"));
    runs[1].wait_for("holds cards 0,1");
    sandbox.jobrun("devices drain gpu:1").is_refused("several machines");
    sandbox.jobrun("devices drain gpu:1 --runner m0 --reason 'a new fan'").exits(0);
    runs[1].wait_for("a new fan); falling back to m1");
    runs.push(sandbox.start("job.yml"));
    runs[2].wait_for("skipping a runner: m0: too few cards are left without card 1");
    assert_eq!(let_all_end(&sandbox, runs), ["m0 fault, m1 passed", "m0 passed", "m1 passed"]);
    let drained = sandbox.jobrun("stats --json").json()["runners"][0].take();
    assert_eq!([&drained["runs"], &drained["faults"]], [2, 0], "{drained}");

    // A machine is often drained because its tool hangs.
    sandbox.jobrun("devices drain gpu:all --runner m0").exits(0);
    fs::write(fleet.machines[0].path("hang"), "").unwrap();
    sandbox.sh("touch built tested");
    assert_eq!(way(sandbox.jobrun("job.yml").passes().says("m0: all cards are drained by")), "m1 passed");
}

#[test]
fn stats_show_every_card_of_each_machine_behind_a_tunnel() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(&sandbox, &[2, 1, 1]);
    sandbox.job(&job("devices: {kind: gpu, count: 1}")).sh("touch built tested");
    sandbox.jobrun("job.yml --runner m0").passes();
    sandbox.jobrun("job.yml --runner m1").passes();
    let column = |list: &Value, field: &str| -> Value {
        list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
    };
    let stats = sandbox.jobrun("stats --json").json();
    assert_eq!(column(&stats["cards"], "card"), json!(["m0/gpu:0", "m0/gpu:1", "m1/gpu:0", "m2/gpu:0"]));
    assert_eq!(column(&stats["cards"], "scripts"), json!([1, 0, 1, 0]));
    assert_eq!(column(&stats["runners"], "cards"), json!([2, 1, 1]));
    let held = |list: &str| stats[list][0]["held_share"].as_f64().unwrap();
    assert!(held("cards") > 0.0 && (held("runners") - held("cards") / 2.0).abs() < 1e-9, "{stats}");
    assert_eq!([0, 1, 2].map(|machine| fleet.things_on(machine)), ["", "", ""]);

    fleet.machines[1].kill();
    let stats = sandbox.jobrun("stats --json").exits(0).json();
    assert_eq!(column(&stats["runners"], "cards"), json!([2, null, 1]));
    assert_eq!(stats["cards"][2]["card"], "m1/gpu:0");
}

#[test]
fn a_run_that_is_killed_while_it_chooses_or_builds_leaves_nothing_on_any_machine() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(&sandbox, &[2, 2]);
    sandbox.job(&job("devices: {kind: gpu}"));
    for sign in ["probe", "announcement", "jobrun-next.", "-job"] {
        let started = sandbox.start("job.yml");
        eventually(sign, || {
            (fleet.things_on(0) + &fleet.things_on(1)).contains(sign) || started.output().contains("building\n")
        });
        started.signal(SIGKILL);
        eventually("the cleanup", || fleet.things_on(0).is_empty() && fleet.things_on(1).is_empty());
    }
}

#[test]
fn a_newer_run_cancels_the_older_on_any_runner_of_the_config() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(&sandbox, &[1, 1, 1]);
    fleet.machines[2].signal(SIGSTOP);
    let seconds = unique_seconds();
    sandbox.job(&format!("concurrency: g{seconds}\nphases: [{{run: echo begun; sleep {seconds}}}]"));
    let mut older = sandbox.start("job.yml --runner m0");
    older.wait_for("begun\n");
    for runner in ["m1", "host", "m0"] {
        let mut newer = sandbox.start(&format!("job.yml --runner {runner}"));
        newer.wait_for(&format!("cancelling the older run {}", older.run_id().unwrap()));
        newer.wait_for("cannot tell whether the runner m2 has a run").wait_for("begun\n");
        older.finish().ends("cancelled", 130, "a newer run");
        older = newer;
    }
    older.signal(SIGTERM);
    older.finish().ends("cancelled", 130, "SIGTERM");
    fleet.machines[2].signal(SIGCONT);

    // Of two that start together on two machines, one stays.
    let pair = ["m0", "m1"].map(|runner| sandbox.start(&format!("job.yml --runner {runner}")));
    let has_lost = |run: &Started| run.output().contains("cancelled by a newer run");
    eventually("one run's end", || pair.iter().any(has_lost));
    let mut pair = Vec::from(pair);
    pair.sort_by_key(has_lost);
    pair.pop().unwrap().finish().ends("cancelled", 130, "a newer run");
    pair[0].wait_for("begun\n").signal(SIGTERM);
    pair.pop().unwrap().finish().ends("cancelled", 130, "SIGTERM");
}
