//! One queue for a machine: its engine, its `host` runs, runs of other releases, and drained cards.

use serde_json::json;

use crate::support::*;

#[test]
fn a_host_run_and_a_run_on_the_engine_never_share_a_card() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    // A user who may not use the engine meets its runs on the board.
    let outsider = Sandbox::new();
    rack.share_with(outsider.env("DOCKER_HOST", "unix:///nowhere"));
    let mut runs = Vec::new();
    for (sandbox, runner, words) in [
        (&outsider, "host", "got 0."),
        (&sandbox, "docker", "got 1."),
        (&outsider, "host", "got 2."),
        (&sandbox, "host", "got 3."),
    ] {
        runs.push(sandbox.job(&rack.holding_job("count: 1", "go")).start(&format!("job.yml --runner {runner}")));
        runs.last_mut().unwrap().wait_for(words);
    }
    runs.push(sandbox.start("job.yml"));
    runs.last_mut().unwrap().wait_for("holds card 2");
    sandbox.jobrun("devices --runner host").says(&runs[1].run_id().unwrap()).says("waiting for 1");
    sandbox.write("rack/go", "");
    runs.into_iter().for_each(|run| _ = run.finish().passes().never_says("warning"));
}

/// A run from another machine may be of any release. It knows only the engine's containers, and reads their names by this pattern.
#[test]
fn releases_read_each_others_tickets() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let claim = json!({"run": "0123456789ab", "about": "old", "wants": "2", "pool": [0, 1, 2, 3]});
    let name = format!("jobrun-hold.0-2.0123456789ab.{}", rack.kind);
    let old = docker(&format!("run -d --rm --name {name} -l 'jobrun.claim={claim}' test/busybox sleep 600"));
    sandbox.job(&rack.holding_job("count: 1", "go"));
    let runs = [("docker", "got 1."), ("host", "got 3.")].map(|(runner, words)| {
        let mut run = sandbox.start(&format!("job.yml --runner {runner}"));
        run.wait_for(words);
        run
    });
    let names = docker("ps --format {{.Names}} -f label=jobrun.claim");
    let pattern = regex::Regex::new(&format!(r"(?m)^jobrun-hold\.([\d-]+)\.[^.]+\.{}$", rack.kind)).unwrap();
    let held = std::collections::BTreeSet::from_iter(pattern.captures_iter(&names).map(|found| found[1].to_owned()));
    assert_eq!(Vec::from_iter(held), ["0-2", "1", "3"]);
    docker(&format!("rm -f {old}"));
    sandbox.write("rack/go", "");
    runs.into_iter().for_each(|run| _ = run.finish().passes());
}

#[test]
fn a_drain_outlasts_a_restart_and_a_prune_and_holds_for_every_user() {
    let sandbox = Sandbox::new();
    let other = Sandbox::unprivileged();
    let engine = Engine::private(&sandbox);
    let rack = Rack::new(sandbox.env("DOCKER_HOST", engine.address()));
    rack.share_with(other.env("DOCKER_HOST", engine.address()));
    other.job(&rack.job("count: all", "phases: [{run: 'echo \"got $JOBRUN_DEVICES.\"'}]"));
    sandbox.jobrun(&format!("devices drain {}:0,2", rack.kind)).exits(0);
    // What is on the engine alone must do for a run from another machine.
    sandbox.sh(&format!("rm /var/tmp/jobrun-drains-v1/{}.0", rack.kind));
    engine.docker(&format!("volume rm jobrun-drain-v1.{}.2", rack.kind));
    engine.kill();
    engine.up();
    other.jobrun("job.yml").passes().says("got 1,3.");
    other.jobrun(&format!("devices undrain {}:0,2", rack.kind)).exits(0);
    other.jobrun("job.yml").passes().says("got 0,1,2,3.");
    assert_eq!(engine.docker("volume ls -q"), "");
}

#[test]
fn a_drain_of_all_holds_on_the_engine_alone_until_it_is_undrained() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let kind = &rack.kind;
    sandbox.job(&rack.job("count: all", "phases: [{run: 'echo \"got $JOBRUN_DEVICES.\"'}]"));
    sandbox.jobrun(&format!("devices drain {kind}:all")).exits(0);
    // As for a run from another machine.
    sandbox.sh(&format!("rm /var/tmp/jobrun-drains-v1/{kind}.*"));
    sandbox.jobrun("doctor --image test/full").says("all cards: drained").never_says(&format!("{kind} job"));
    sandbox.jobrun(&format!("devices undrain {kind}:1")).exits(0);
    sandbox.jobrun("job.yml").passes().says("got 1.");
    sandbox.jobrun(&format!("devices undrain {kind}:all")).exits(0);
    assert_eq!(docker(&format!("volume ls -q -f name=jobrun-drain-v1.{kind}")), "");
}

#[test]
fn cards_that_fall_idle_at_the_end_of_a_list_go_to_the_next_job_unless_they_are_mapped_into_its_container() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let list = "phases: [{each: [short, go], per_device: 1, run: 'until [ $JOBRUN_ITEM = short -o -e /rack/go ]; do sleep 0.05; done'}]";
    let mut first = sandbox.job(&rack.job("count: all", list)).start("job.yml --docker-options=--privileged");
    first.wait_for("gave back card 0");
    sandbox.run(&rack.job("count: 3", "phases: [{run: 'echo \"got $JOBRUN_DEVICES.\"'}]")).passes().says("got 0,2,3.");
    sandbox.write("rack/go", "");
    first.finish().passes();

    let list = rack.job("count: 2", "phases: [{each: [0, 2], per_device: 1, run: sleep $JOBRUN_ITEM}]");
    sandbox.run(&list).passes().says("gave back cards 0,1");
    rack.make_exclusive(&sandbox);
    sandbox.run(&list).passes().says("gave back cards 0,1");
}

#[test]
fn ports_on_the_hosts_network_are_claimed_on_the_engine_for_runs_from_other_machines() {
    let sandbox = Sandbox::new();
    let options = format!("{} -v $BOX:/box", Engine::sharing("--network=host"));
    sandbox.job(&format!(
        "container: {{image: test/full, options: {options}}}
phases: [{{run: 'echo \"port $JOBRUN_PORT.\"; until [ -e /box/go ]; do sleep 0.05; done'}}]"
    ));
    let mut started = sandbox.start("job.yml");
    let run = started.wait_for("port ").run_id().unwrap();
    let claim = docker(&format!("volume ls -q -f name=jobrun-ports -f label=jobrun.run={run}"));
    sandbox.write("go", "");
    started.finish().passes().says(&format!("port {}.", claim.strip_prefix("jobrun-ports.").unwrap()));
}
