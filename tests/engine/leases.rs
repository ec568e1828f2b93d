//! Several runs that want the same cards.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::support::*;

const HOLD: &str =
    "phases: [{run: 'echo \"got $JOBRUN_DEVICES.\"; until [ -e /rack/go-$JOBRUN_RUN_ID ]; do sleep 0.05; done'}]";

fn let_go(sandbox: &Sandbox, started: Started) -> Ran {
    sandbox.write(&format!("rack/go-{}", started.run_id().unwrap()), "");
    started.finish()
}

#[test]
fn the_queue_is_first_come_first_served_across_users_and_can_be_seen() {
    let sandbox = Sandbox::new();
    let other = Sandbox::unprivileged();
    let rack = Rack::new(&sandbox);
    rack.share_with(&other);
    let mut holder = sandbox.job(&rack.job("count: 3", HOLD)).start("job.yml");
    let holder_id = holder.wait_for("got 0,1,2.").run_id().unwrap();
    let mut greedy = other.job(&rack.job("count: all", HOLD)).start("job.yml");
    greedy.wait_for(&format!("run {holder_id} (job by root@")).wait_for("holds cards 0,1,2");
    // Card 3 is free, and it is not this run's turn.
    let mut modest = sandbox.job(&rack.job("count: 1", HOLD)).start("job.yml");
    modest.wait_for("1 ahead in the queue");

    let shelf = &sandbox.jobrun("devices --json").json();
    let shelf = shelf.as_array().unwrap().iter().find(|shelf| shelf["kind"] == *rack.kind).unwrap();
    let column = |list: &str, pointer: &str| -> Value {
        shelf[list].as_array().unwrap().iter().map(|row| json!(row.pointer(pointer))).collect()
    };
    assert_eq!(column("cards", "/holder/run"), json!([holder_id, holder_id, holder_id, null]));
    assert_eq!(column("queue", "/run"), json!([greedy.run_id(), modest.run_id()]));
    sandbox.jobrun("devices").says("3     Card  3/1000 MiB  ok      free").says("waiting for all: run");

    holder.signal(SIGKILL);
    greedy.wait_for("got 0,1,2,3.");
    modest.wait_for("holds cards 0,1,2,3");
    let_go(&sandbox, greedy).passes();
    modest.wait_for("got 0.");
    assert!(let_go(&sandbox, modest).passes().result["device_wait_seconds"].as_f64() > Some(0.0));
    eventually("the killed run's end", || sandbox.remains(&holder_id).is_empty());
}

#[test]
fn waiting_has_its_own_limit_and_can_be_cancelled() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut holder = sandbox.job(&rack.job("count: all", HOLD)).start("job.yml");
    holder.wait_for("got ");
    let phases = "phases: [{needs_devices: true, run: x}, {needs_devices: true, when: always, run: x}, {when: always, run: 'true'}]";
    let ran = sandbox.run(&rack.job("wait: 1s", phases));
    assert_eq!(ran.faults("device", "did not become free within 1s: run ").statuses(), ["fault", "skipped", "passed"]);
    let mut cancelled = sandbox.job(&rack.job("wait: 1h", phases)).start("job.yml");
    cancelled.wait_for("waiting for").signal(SIGINT);
    cancelled.finish().ends("cancelled", 130, "SIGINT");
    let_go(&sandbox, holder).passes();
}

#[test]
fn a_suspended_waiter_loses_its_place_and_queues_again() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut holder = sandbox.job(&rack.job("count: all", HOLD)).start("job.yml");
    holder.wait_for("got ");
    let mut suspended = sandbox.start("job.yml");
    suspended.wait_for("waiting for").signal(SIGSTOP);
    let mut next = sandbox.start("job.yml");
    next.wait_for(&format!("first run {}", suspended.run_id().unwrap()));
    let_go(&sandbox, holder).passes();
    let_go(&sandbox, next).passes();
    suspended.signal(SIGCONT);
    let_go(&sandbox, suspended).passes().says("lost its place");
}

#[test]
fn waiting_does_not_count_against_the_timeout() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.sh("touch rack/busy{0,1,2,3}");
    sandbox.job(&rack.job("count: 1", "timeout: 6s\nphases: [{run: 'true'}, {needs_devices: true, run: 'true'}]"));
    let waiters = ["full", "busybox", "full", "busybox"].map(|image| {
        let mut waiter = sandbox.start(&format!("job.yml --image test/{image}"));
        waiter.wait_for("waiting for");
        waiter
    });
    // A container ends by itself 7 s after the last deadline that it was given.
    std::thread::sleep(Duration::from_secs(14));
    sandbox.sh("rm rack/busy*");
    for waiter in waiters {
        assert!(waiter.finish().passes().result["device_wait_seconds"].as_f64() > Some(13.0));
    }
}

#[test]
fn runs_with_different_cards_do_not_wait_for_each_other() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut config = rack.config();
    let runner = |cards: Value| json!({"docker": "", "devices": {&rack.kind: cards}});
    config["runners"] = json!({"low": runner(json!([0])), "high": runner(json!([2, 3]))});
    sandbox.config(&config.to_string()).job(&rack.job("count: all", HOLD));
    let mut runs = Vec::new();
    for (runner, words) in [("low", "got 0."), ("low", "holds card 0"), ("high", "got 2,3.")] {
        runs.push(sandbox.start(&format!("job.yml --runner {runner}")));
        runs.last_mut().unwrap().wait_for(words);
    }
    for started in runs {
        let_go(&sandbox, started).passes();
    }
}

/// A card is in use while any process has its lock, and each job leaves one that is hard to end.
const LOCKING: &str = r#"phases:
  - run: touch /built
  - needs_devices: true
    run: |
      for id in ${JOBRUN_DEVICES//,/ }; do
        exec {lock}>/rack/lock$id
        flock -n $lock || echo "$JOBRUN_RUN_ID on $id" >>/rack/overlaps
      done
      (trap '' TERM; exec setsid sleep 600) &
      echo working; sleep 0.3
  - run: rm /built"#;

#[test]
fn twelve_clients_with_random_kills_never_overlap_and_never_starve_a_job_that_wants_all() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let kinds = container_kinds();
    let rounds: u64 = std::env::var("JOBRUN_CHAOS_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let client = |seed: u64| {
        let sandbox = Sandbox::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        rack.share_with(&sandbox);
        let count = ["all", "1", "2", "1", "3", "1"][seed as usize % 6];
        sandbox.job(&rack.job(&format!("count: {count}"), LOCKING));
        for _ in 0..rounds {
            let mut started = sandbox.start(&format!("job.yml --docker-options '{}'", rng.choice(&kinds).unwrap()));
            if count == "all" || rng.bool() {
                let ran = started.finish();
                assert_eq!(ran.passes().result["devices"].as_array().unwrap().len(), count.parse().unwrap_or(4));
                continue;
            }
            started.wait_for(rng.choice(["<== phase1", "devices: took", "working", "working", "<== phase2"]).unwrap());
            std::thread::sleep(Duration::from_millis(rng.u64(..200)));
            started.signal(SIGKILL);
            let run = started.wait().run;
            eventually("the killed run's end", || sandbox.remains(&run).is_empty());
        }
    };
    std::thread::scope(|scope| (0..12).for_each(|seed| drop(scope.spawn(move || client(seed)))));
    assert_eq!(sandbox.sh("cd rack; touch overlaps; cat overlaps; echo lock*"), "lock0 lock1 lock2 lock3");
}
