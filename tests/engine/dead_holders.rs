//! Nobody waits for a run that is dead, suspended, or waiting for them.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::support::*;

const QUICK: &str = "phases: [{run: 'echo \"got $JOBRUN_DEVICES.\"'}]";

/// A wrapped command whose container has all cards. It is killed with its supervisor and its watchdog.
fn killed_wrap(sandbox: &Sandbox, rack: &Rack, seconds: &str) -> String {
    let cards: String = (0..4).map(|id| format!("--device {}/card{id} ", rack.nodes)).collect();
    let mut started =
        sandbox.wrap("", &format!("docker run -d {cards} test/full sleep {seconds}; echo ready; sleep {seconds}"));
    started.wait_for("ready\n");
    started.kill_with_children();
    started.wait().run
}

#[test]
fn a_job_does_not_wait_behind_a_wrapped_command_that_was_killed_with_its_watchdog() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let seconds = unique_seconds();
    let run = killed_wrap(&sandbox, &rack, &seconds);
    // While another sweep has the dead run's lock, it looks alive.
    let mut lock = sandbox.spawn(
        sandbox.program("sh".as_ref(), &format!("-c 'exec 3<home/work/{run}; flock 3; echo locked; exec sleep 3'")),
    );
    lock.wait_for("locked");
    sandbox.run(&rack.job("count: 4, wait: 60s", QUICK)).passes();
    assert_eq!(sleepers(&seconds), 0);
}

#[test]
fn root_frees_the_cards_of_another_users_dead_command_by_gc_by_cancel_and_by_a_run() {
    let (root, user) = (Sandbox::new(), Sandbox::unprivileged());
    let rack = Rack::new(&root);
    rack.share_with(&user);
    root.job(&rack.job("count: 4, wait: 60s", QUICK));
    for line in ["gc", "cancel RUN", "job.yml"] {
        let seconds = unique_seconds();
        let run = killed_wrap(&user, &rack, &seconds);
        root.jobrun("devices --runner docker").says(&run);
        root.jobrun(&line.replace("RUN", &run)).exits(0);
        root.jobrun("devices --runner docker").never_says(&run);
        assert_eq!(sleepers(&seconds), 0, "{line}");
    }
}

#[test]
fn an_agent_that_starts_again_frees_the_cards_of_its_last_life() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let seconds = unique_seconds();
    let run = killed_wrap(&sandbox, &rack, &seconds);
    sandbox.jobrun("wrap --agent -- true").exits(0);
    assert_eq!((sandbox.remains(&run), sleepers(&seconds)), (Vec::new(), 0));
}

#[test]
fn a_lock_on_the_queues_directory_or_its_files_stops_nothing() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: 1", QUICK)).jobrun("job.yml").passes();
    let script = "for path in /var/tmp/jobrun-queue-v2{,/*}; do exec {lock}<$path; flock $lock; done; echo locked; exec sleep 600";
    let mut lock = sandbox.spawn(sandbox.program("bash".as_ref(), &format!("-c '{script}'")));
    lock.wait_for("locked");
    for runner in ["docker", "host"] {
        sandbox.jobrun(&format!("job.yml --runner {runner}")).passes();
    }
}

#[test]
fn a_suspended_host_run_loses_its_cards_at_its_timeout_and_starts_nothing_afterwards() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let phases = "timeout: 3s\nphases: [{run: echo holding; sleep 600}, {when: always, run: touch $BOX/late}]";
    let mut suspended = sandbox.job(&rack.job("count: 4", phases)).start("job.yml --runner host");
    suspended.wait_for("holding\n").signal(SIGSTOP);
    sandbox.job(&rack.job("count: 4, wait: 60s", QUICK)).jobrun("job.yml --runner host").passes();
    suspended.signal(SIGCONT);
    suspended.finish().exits(124);
    assert!(!sandbox.path("late").exists());
}

#[test]
fn of_two_commands_that_hold_cards_and_want_each_others_one_fails_at_once() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let script = format!(
        "docker create --device {0}/card0 --device {0}/card1 test/full true; echo first; until [ -e go ]; do sleep 0.05; done
        docker create --device {0}/card2 test/full true",
        rack.nodes
    );
    let mut commands = [(); 2].map(|()| sandbox.wrap("", &script));
    commands.iter_mut().for_each(|command| _ = command.wait_for("first\n"));
    sandbox.write("go", "");
    let mut ended = commands.map(Started::finish);
    ended.sort_by_key(|ran| ran.code);
    ended[0].passes();
    ended[1].exits(1).says("each would wait for the other for ever");
}

#[test]
fn a_job_inside_a_killed_wrap_leaves_nothing() {
    let sandbox = Sandbox::for_wrap();
    sandbox.write("src/file", "");
    sandbox.job("sources: {s: {path: src}}\nphases: [{run: echo inside; sleep 600}]");
    let mut started = sandbox.start(&format!("wrap -- {} job.yml", binary()));
    started.wait_for("inside\n").signal(SIGKILL);
    let inner = started.wait().run;
    eventually("the cleanup", || sandbox.remains(&inner).is_empty() && sandbox.sh("ls home/work").is_empty());
}

#[test]
fn a_suspended_command_loses_its_cards_at_its_timeout() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let seconds = unique_seconds();
    let script = format!(
        "docker run -d --device {}/card0 test/full sleep {seconds}; echo ready; sleep {seconds}; true",
        rack.nodes
    );
    let mut suspended = sandbox.wrap("--timeout 10s", &script);
    suspended.wait_for("ready\n").signal_group(SIGSTOP);
    sandbox.run(&rack.job("count: 4, wait: 60s", QUICK)).passes();
    assert_eq!(sleepers(&seconds), 0);
    suspended.signal_group(SIGCONT);
    suspended.finish().exits(124);
}
