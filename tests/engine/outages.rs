//! A healthy job outlasts short trouble.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::support::*;

/// Each request whose path has one of `words` fails the first time that it is made.
fn failing_once(sandbox: &Sandbox, words: &'static [&'static str]) -> EngineProxy {
    let failed = Mutex::new(std::collections::HashSet::new());
    EngineProxy::start(sandbox, move |request| {
        let word = words.iter().find(|word| request.path.contains(**word))?;
        failed.lock().unwrap().insert(*word).then(|| Reply::new(503, ""))
    })
}

#[test]
fn every_kind_of_call_is_repeated_after_a_503() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let _proxy = failing_once(
        &sandbox,
        &["/version", "/images/", "/volumes", "/create", "/attach", "/start", "/exec", "/rename", "/commit", "/json"],
    );
    sandbox.write("src/file", "");
    let phases = "sources: {s: {path: src}}\nphases: [{run: touch /built}, {needs_devices: true, run: ls /built file}]";
    sandbox.run(&rack.job("count: 1", phases)).passes().never_says("warning");
}

#[test]
fn every_kind_of_call_may_take_effect_and_lose_its_reply() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let lost = Mutex::new(std::collections::HashSet::new());
    let _proxy = EngineProxy::start(&sandbox, move |request| {
        let calls = ["/containers/create", "/volumes/create", "/attach", "/start", "/exec", "/rename", "/commit"];
        let call = calls.into_iter().find(|call| request.path.split('?').next().unwrap().ends_with(call))?;
        lost.lock().unwrap().insert((call, request.path.contains("/exec/"))).then_some(())?;
        pass_on_unanswered(request);
        Some(Reply::new(504, ""))
    });
    sandbox.write("src/file", "");
    let phases = "sources: {s: {path: src}}\nphases: [{run: touch /built}, {needs_devices: true, run: ls /built file}]";
    sandbox.run(&rack.job("count: 1", phases)).passes().never_says("warning");
}

#[test]
fn a_build_is_sent_again_after_a_503() {
    let sandbox = Sandbox::new().with_builders();
    // The client may ask for several connections before it gives up.
    let first = OnceLock::new();
    let _proxy = EngineProxy::start(&sandbox, move |request| {
        if request.path.contains("/images/create") {
            return Some(Reply::new(404, r#"{"message": "this engine pulls nothing"}"#));
        }
        let is_builds = ["/grpc", "/session"].iter().any(|path| request.path.ends_with(path));
        (is_builds && first.get_or_init(Instant::now).elapsed() < Duration::from_secs(3)).then(|| Reply::new(503, ""))
    });
    sandbox.write("box/Dockerfile", format!("FROM test/busybox\nENV WORD={}", fastrand::u32(..)));
    let job = "sources: {s: {path: box}}\ncontainer: {build: {source: s}}\nphases: [{run: '[ -n \"$WORD\" ]'}]";
    sandbox.run(job).passes();
}

#[test]
fn a_waiter_queues_again_after_the_engine_was_stopped_for_longer_than_a_ticket_lasts() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    sandbox.env("DOCKER_HOST", engine.address());
    let rack = Rack::new(&sandbox);
    sandbox.write("rack/busy0", "");
    let mut waiter = sandbox.job(&rack.job("count: 4", "phases: [{run: 'true'}]")).start("job.yml");
    waiter.wait_for("waiting for");
    engine.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(17));
    engine.signal(Signal::SIGCONT);
    waiter.wait_for("lost its place");
    sandbox.sh("rm rack/busy0");
    waiter.finish().passes();
}

#[test]
fn a_holder_and_a_waiter_outlast_seconds_of_503() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let outage_ends = Arc::new(Mutex::new(Instant::now()));
    let end = outage_ends.clone();
    let _proxy =
        EngineProxy::start(&sandbox, move |_| (Instant::now() < *end.lock().unwrap()).then(|| Reply::new(503, "")));
    sandbox.job(
        &rack
            .job("count: all", "phases: [{run: 'echo got; until [ -e /rack/go ]; do sleep 0.1; done'}, {run: 'true'}]"),
    );
    let mut holder = sandbox.start("job.yml");
    holder.wait_for("got\n");
    let mut waiter = sandbox.start("job.yml");
    waiter.wait_for("waiting for");
    *outage_ends.lock().unwrap() = Instant::now() + Duration::from_secs(5);
    sandbox.write("rack/go", "");
    holder.finish().passes();
    waiter.finish().passes();
}

/// It says "ready", and passes once the file `go` is there.
const WAIT_FOR_GO: &str = "container: {image: test/full, options: '-v $BOX:/box'}\nsources: {s: {path: src}}\nphases:
  - run: echo built >new; echo ready; until [ -e /box/go ]; do sleep 0.1; done; cat new file; touch newer";

#[test]
fn roots_run_in_a_users_home_is_not_swept_away_by_that_user() {
    let user = Sandbox::unprivileged();
    user.run("phases: [{run: 'true'}]").passes();
    let root = Sandbox::new();
    root.write("src/file", "");
    let mut started = root.env("JOBRUN_HOME", user.path("home").display()).job(WAIT_FOR_GO).start("job.yml");
    started.wait_for("ready\n");
    user.jobrun("job.yml").passes().never_says("dead run");
    root.write("go", "");
    started.finish().passes();
}

/// As `docker system prune --all --volumes` does, but only to this run's things, since other tests share the engine.
fn prune(run: &str) {
    for volume in docker(&format!("volume ls -q -f dangling=true -f label=jobrun.run={run}")).lines() {
        docker(&format!("volume rm {volume}"));
    }
    for image in docker(&format!("images -q -f label=jobrun.run={run}")).lines() {
        docker(&format!("rmi {image}"));
    }
}

#[test]
fn a_prune_harms_no_running_job() {
    let sandbox = Sandbox::new();
    sandbox.write("src/file", "");
    let mut started = sandbox.job(WAIT_FOR_GO).start("job.yml");
    prune(&started.wait_for("ready\n").run_id().unwrap());
    sandbox.write("go", "");
    started.finish().passes();
}

#[test]
fn a_prune_harms_no_job_that_waits_for_cards() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.write("rack/busy0", "");
    sandbox.job(&rack.job("count: 4", "phases: [{run: touch /built}, {needs_devices: true, run: ls /built}]"));
    let mut started = sandbox.start("job.yml");
    prune(&started.wait_for("waiting for").run_id().unwrap());
    sandbox.sh("rm rack/busy0");
    started.finish().passes();
}

/// Docker 28 with containerd's store answers like this when anyone prunes images during the commit.
#[test]
fn a_commit_that_a_prune_has_broken_is_repeated() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let broken = r#"{"message": "failed to export layer: failed to commit: rename: no such file or directory"}"#;
    let is_first = AtomicBool::new(true);
    let proxy = EngineProxy::start(&sandbox, move |request| {
        (request.path.contains("/commit") && is_first.swap(false, SeqCst)).then(|| Reply::new(500, broken))
    });
    sandbox.run(&rack.job("count: 1", "phases: [{run: touch /built}, {needs_devices: true, run: ls /built}]")).passes();
    assert_eq!(proxy.requests().iter().filter(|request| request.path.contains("/commit")).count(), 2);
}

#[test]
fn two_jobs_with_different_users_share_a_cache_name_and_both_pass() {
    let sandbox = Sandbox::new();
    let job = |user: u32, script: &str| {
        let cache = format!("caches: {{c: /c}}\nrepo: o/{}", sandbox.root().file_name().unwrap().display());
        format!(
            "container: {{image: test/full, user: {user}, options: '-v $BOX:/box'}}\n{cache}\nphases: [{{run: '{script}'}}]"
        )
    };
    sandbox.job(&job(1001, "mkdir /c/d; echo ready; until [ -e /box/go ]; do sleep 0.1; done; touch /c/d/f"));
    let mut first = sandbox.start("job.yml");
    first.wait_for("ready\n");
    sandbox.run(&job(1002, "mkdir -p /c/d; touch /c/d/g")).passes();
    sandbox.write("go", "");
    first.finish().passes();
    sandbox.run(&job(1002, "touch /c/d/g; ls /c/d/f")).passes();
}
