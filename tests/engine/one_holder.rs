//! No card has two holders, whatever happens to the queue.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::support::*;

fn start<'a>(sandbox: &'a Sandbox, job: &str, runner: &str, words: &str) -> Started<'a> {
    let mut started = sandbox.job(job).start(&format!("job.yml --runner {runner}"));
    started.wait_for(words);
    started
}

/// As a run from another machine leaves it: on the engine alone.
fn remote_holder(engine: &Engine, rack: &Rack) -> String {
    let name = format!("jobrun-hold.0-1-2-3.0123456789ab.{}", rack.kind);
    engine.docker(&format!(
        r#"run -d --rm --name {name} -l 'jobrun.claim={{"run": "0123456789ab"}}' test/busybox sleep 600"#
    ))
}

#[test]
fn a_host_run_waits_while_the_engine_hangs_whether_that_began_before_or_after_it() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    let rack = Rack::new(sandbox.env("DOCKER_HOST", engine.address()));
    let holder = remote_holder(&engine, &rack);
    let job = rack.holding_job("count: 1", "driver");
    let early = start(&sandbox, &job, "host", "holds cards 0,1,2,3");
    engine.signal(SIGSTOP);
    let mut runs = [early, start(&sandbox, &job, "host", "jobrun: run")];
    runs.iter_mut().for_each(|run| _ = run.wait_for("jobrun cannot tell which cards are free"));
    engine.signal(SIGCONT);
    runs[1].wait_for("holds cards 0,1,2,3");
    assert!(runs.iter().all(|run| !run.output().contains("got ")));
    engine.docker(&format!("rm -f {holder}"));
    runs.into_iter().for_each(|run| _ = run.finish().passes());
}

#[test]
fn a_user_without_the_engine_waits_for_a_run_from_another_machine() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut config = rack.config();
    config["device_kinds"][&rack.kind].as_object_mut().unwrap().remove("tool");
    // Under another hostname, the engine is not taken for this machine's.
    sandbox.config(&config.to_string()).tool("elsewhere", r#"hostname elsewhere; exec "$@""#);
    sandbox.through("unshare --uts elsewhere");
    let holder = start(&sandbox, &rack.holding_job("count: 4", "go"), "docker", "got 0,1,2,3.");
    let mut outsider = Sandbox::new();
    outsider.run_as(65534, 65534);
    outsider.config(&config.to_string());
    let waiter = start(&outsider, &rack.holding_job("count: 1", "go"), "host", "a run from another machine");
    sandbox.write("rack/go", "");
    holder.finish().passes();
    waiter.finish().passes();
}

#[test]
fn emptying_the_queues_directory_frees_no_card_and_ends_no_waiter() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(sandbox.env("DOCKER_HOST", "unix:///nowhere"));
    let job = rack.holding_job("count: 4", "go");
    let holder = start(&sandbox, &job, "host", "got 0,1,2,3.");
    let waiter = start(&sandbox, &job, "host", "holds cards");
    sandbox.sh("rm -rf /var/tmp/jobrun-queue-v2");
    let newcomer = start(&sandbox, &job, "host", &format!("run {}", holder.run_id().unwrap()));
    assert!(!waiter.output().contains("got ") && !newcomer.output().contains("got "));
    sandbox.write("rack/go", "");
    [holder, waiter, newcomer].into_iter().for_each(|run| _ = run.finish().passes());
}

#[test]
fn a_ticket_that_is_removed_from_the_engine_comes_back() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let holder = start(&sandbox, &rack.holding_job("count: 1", "go"), "host", "got 0.");
    let ticket = || docker(&format!("ps -q -f name=jobrun-hold -f label=jobrun.run={}", holder.run_id().unwrap()));
    docker(&format!("rm -f {}", ticket()));
    eventually("a new ticket", || !ticket().is_empty());
    sandbox.write("rack/go", "");
    holder.finish().passes();
}

#[test]
fn two_engines_of_one_machine_have_one_queue() {
    let (first, second) = (Sandbox::new(), Sandbox::new());
    let rack = Rack::new(&first);
    let engine = Engine::private(&second);
    rack.share_with(second.env("DOCKER_HOST", engine.address()));
    let job = rack.holding_job("count: 1", "go");
    let runs = [start(&first, &job, "docker", "got 0."), start(&second, &job, "docker", "got ")];
    first.write("rack/go", "");
    runs.map(Started::finish)[1].passes().says("got 1.");
}

#[test]
fn an_unprivileged_job_cannot_map_cards_beside_its_own() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let nodes = &rack.nodes;
    sandbox.job(&rack.job("count: 1", "phases: [{run: 'true'}]"));
    let with = |flag: &str| sandbox.jobrun(&format!("job.yml '--docker-options={flag}'"));
    for flag in
        [format!("--device={nodes}/"), format!("--device={nodes}//card2"), r#"--device-cgroup-rule="c *:* rw""#.into()]
    {
        let ran = with(&flag);
        assert!(ran.exits(2).to_string().contains("cards that it has not leased"), "{ran}");
    }
    with(&format!("--device={nodes}/ctl")).passes();
    let line = format!("docker run --device={nodes} test/full true");
    sandbox.jobrun(&format!("init new.yml --from-docker '{line}'")).exits(0);
    let written = sandbox.read("new.yml");
    assert!(
        written.contains(&format!("kind: {}", rack.kind)) && !written.contains(&format!("options: --device={nodes}")),
        "{written}"
    );
    sandbox.jobrun("new.yml").passes();
}

#[test]
fn a_job_on_a_card_that_it_has_not_leased_is_named_and_fails_if_another_holds_that() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut victim = start(&sandbox, &rack.holding_job("count: 1", "go"), "docker", "got 0.");
    for runner in ["host", "docker"] {
        let seconds = unique_seconds();
        let container = "container: {image: test/full, options: --privileged}";
        let job =
            rack.job("count: 1", &format!("{container}\nphases: [{{run: 'sleep {seconds} & echo started; wait'}}]"));
        let mut intruder = start(&sandbox, &job, runner, "started\n");
        eventually("its process", || sleepers(&seconds) == 1);
        let process = sandbox.sh(&format!("pgrep -xf 'sleep {seconds}'"));
        sandbox.write("rack/busy3", &process);
        intruder.wait_for("a process of this run uses card 3, which the run has not leased");
        sandbox.write("rack/busy0", &process);
        intruder.finish().ends("failed", 1, &format!("used card 0, which run {} holds", victim.run_id().unwrap()));
        victim.wait_for("another run has used a card that this run holds");
        sandbox.sh("rm rack/busy*");
    }
    sandbox.write("rack/go", "");
    victim.finish().passes();
}

#[test]
fn a_queue_that_is_emptied_again_and_again_frees_no_card() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(sandbox.env("DOCKER_HOST", "unix:///nowhere"));
    let job = rack.holding_job("count: 4", "go");
    let holder = start(&sandbox, &job, "host", "got 0,1,2,3.");
    let waiter = start(&sandbox, &job, "host", "holds cards");
    let is_back = || !sandbox.sh("grep -rls jobrun-hold /var/tmp/jobrun-queue-v2 || true").is_empty();
    for _ in 0..3 {
        sandbox.sh("rm -f /var/tmp/jobrun-queue-v2/*");
        eventually("the holder's ticket", is_back);
        assert!(!waiter.output().contains("got "));
    }
    sandbox.write("rack/go", "");
    [holder, waiter].into_iter().for_each(|run| _ = run.finish().passes());
}

#[test]
fn a_holder_that_was_suspended_while_its_ticket_was_removed_does_not_pass() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(sandbox.env("DOCKER_HOST", "unix:///nowhere"));
    let holder = start(&sandbox, &rack.holding_job("count: 4", "go"), "host", "got 0,1,2,3.");
    holder.signal(SIGSTOP);
    sandbox.sh("rm /var/tmp/jobrun-queue-v2/*");
    start(&sandbox, &rack.holding_job("count: 1", "driver"), "host", "got ").finish().passes();
    holder.signal(SIGCONT);
    holder.finish().faults("device", "while jobrun was suspended");
}

#[test]
fn a_wrapped_container_that_will_come_back_with_its_engine_keeps_its_card() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    let rack = Rack::new(sandbox.env("DOCKER_HOST", engine.address()));
    let run =
        format!("docker run -d --restart always --stop-timeout 0 --device {}/card0 test/full sleep 600", rack.nodes);
    let mut wrapped = sandbox.wrap("", &format!("{run}; echo ready; sleep 600"));
    let id = wrapped.wait_for("ready\n").run_id().unwrap();
    wrapped.signal(SIGSTOP);
    engine.signal(nix::sys::signal::Signal::SIGTERM);
    eventually("the engine's end", || !engine.socket().exists());
    wrapped.kill_with_children();
    let ran = sandbox.job(&rack.holding_job("count: 4, wait: 3s", "driver")).jobrun("job.yml --runner host");
    ran.faults("device", &format!("run {id}"));
    engine.restart();
    sandbox.job(&rack.holding_job("count: 4", "driver")).jobrun("job.yml --runner host").passes();
}
