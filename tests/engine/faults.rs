//! Whose fault a failure was.

use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const WAIT: &str =
    "container: test/busybox\nphases: [{run: echo ready; sleep 600, allow_failure: true}, {run: 'true', when: always}]";

#[test]
fn memory_is_blamed_only_on_evidence_from_the_same_phase() {
    let sandbox = Sandbox::new();
    let run = |phases: &str| {
        sandbox.run(&format!("container: {{image: test/full, options: -m 64m --memory-swap 64m}}\nphases: [{phases}]"))
    };
    let hog = "dd if=/dev/zero of=/dev/null bs=256M count=1";
    run(&format!("{{run: {hog}}}")).ends("failed", 137, "memory (the limit is 64 MiB)");
    run(&format!("{{run: {hog} || exit 8}}")).ends("failed", 8, "memory");
    for (control, status, code) in
        [("exit 137", "failed", 137), ("kill -9 $$", "failed", 137), ("sleep 600, timeout: 1s", "timed_out", 124)]
    {
        let ran = run(&format!("{{run: {hog}, allow_failure: true}}, {{run: {control}}}"));
        assert!(!ran.ends(status, code, "phase2").result["reason"].as_str().unwrap().contains("memory"), "{ran}");
    }
}

#[test]
fn a_container_that_memory_ends_as_a_whole_is_no_engine_fault() {
    let job = "container: {image: test/full, options: -m 32m --memory-swap 32m --shm-size 1g}\n\
               phases: [{run: 'while :; do head -c 99000000 /dev/zero >>/dev/shm/a || :; done', timeout: 60s}]";
    Sandbox::new().run(job).ends("failed", 137, "memory (the limit is 32 MiB)");
}

/// The script kills its supervisor, so the exit code can only come from the engine.
#[test]
fn no_exit_code_is_never_success() {
    let job = "phases: [{run: kill -9 $PPID}]";
    let is_inspect = |request: &Request| request.path.contains("/exec/") && request.path.ends_with("/json");
    let sandbox = Sandbox::new();
    let asked = AtomicUsize::new(0);
    let _late = EngineProxy::start(&sandbox, move |request| {
        is_inspect(request).then(|| match asked.fetch_add(1, Ordering::Relaxed) {
            0 => Reply::json(&json!({"Running": false, "ExitCode": null})),
            1 => Reply::json(&json!({"Running": true, "ExitCode": null})),
            _ => Reply::json(&json!({"Running": false, "ExitCode": 42})),
        })
    });
    sandbox.run(job).ends("failed", 42, "");
    for code in [json!(null), json!(0)] {
        let sandbox = Sandbox::new();
        let reply = json!({"Running": false, "ExitCode": code});
        let _never = EngineProxy::start(&sandbox, move |request| is_inspect(request).then(|| Reply::json(&reply)));
        sandbox.run(job).faults("engine", "no exit code");
    }
}

#[test]
fn an_engine_that_is_absent_or_takes_the_container_away_is_at_fault() {
    let sandbox = Sandbox::new();
    let mut started = sandbox.job(WAIT).start("job.yml");
    docker(&format!("rm -f {}", Engine::shared().job_container(&started.wait_for("ready\n").run_id().unwrap())));
    assert_eq!(started.finish().faults("engine", "not by jobrun").statuses(), ["fault", "skipped"]);
    let ran = sandbox.env("DOCKER_HOST", "unix:///nowhere.sock").jobrun("job.yml");
    assert!(ran.faults("engine", "cannot reach the engine at unix:///nowhere.sock").stderr.contains("nowhere.sock"));
}

#[test]
fn a_hung_or_dead_engine_is_at_fault() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    sandbox.env("DOCKER_HOST", engine.address()).config("limits: {idle: 4s}").job(WAIT);

    let mut started = sandbox.start("job.yml");
    started.wait_for("ready\n");
    engine.signal(Signal::SIGSTOP);
    let hung = started.wait();
    hung.faults("engine", "no answer for 4s");
    sandbox.jobrun("job.yml").faults("engine", "no answer for 4s");
    engine.signal(Signal::SIGCONT);
    eventually("the container's own end", || engine.remains(&hung.run).is_empty());

    let mut started = sandbox.start("job.yml");
    started.wait_for("ready\n");
    engine.signal(Signal::SIGKILL);
    started.finish().faults("engine", "lost the engine");
}

#[test]
fn a_disk_without_room_is_refused_before_anything_starts() {
    for (options, limits, reason) in
        [("size=4m", "{}", "limits.min_free asks for 1 GiB"), ("nr_inodes=200", "{min_free: 0}", "more files")]
    {
        let sandbox = Sandbox::new();
        let _disk = Disk::mount(&sandbox, "home", options);
        sandbox.config(&format!("limits: {limits}")).run(WAIT).faults("disk", reason).never_says("engine");
    }
}

#[test]
fn a_disk_that_fills_up_is_blamed_recorded_and_cleaned() {
    let sandbox = Sandbox::new();
    let _disk = Disk::mount(&sandbox, "home", "size=4m");
    sandbox.config("limits: {min_free: 1m}").sh("head -c 9000000 /dev/urandom >big; tar -cf big.tar big");
    sandbox.run("sources: {s: {archive: big.tar}}\nphases: [{run: 'true'}]").faults("disk", "No space left");
    sandbox.run("artifacts: [big]\nphases: [{run: head -c 9000000 /dev/zero >big}]").faults("disk", "an artifact");
    sandbox.run("phases: [{run: seq 1000000}]").faults("disk", "cannot write the log").says("\n1000000\n");
}

#[test]
fn a_phase_that_fails_on_a_full_disk_is_not_the_changes_fault() {
    let sandbox = Sandbox::new();
    let disk = Disk::mount(&sandbox, "small", "size=64m");
    let engine = Engine::private_in(&disk.0);
    sandbox.env("DOCKER_HOST", engine.address()).config("limits: {min_free: 1m}");
    let ran = sandbox.run("container: test/busybox\nphases: [{run: cat /dev/zero >big}]");
    assert_eq!(engine.remains(&ran.faults("disk", "the workspace's disk is full").run), [""; 0], "{ran}");
    let run = |script: &str| sandbox.run(&format!("container: test/busybox\nphases: [{{run: \"{script}\"}}]"));
    run("trap 'rm -f big' EXIT; cat /dev/zero >big").faults("disk", "was full while it ran");
    run("cat /proc/uptime >/dev/full").ends("failed", 1, "").says("No space left on device");
}
