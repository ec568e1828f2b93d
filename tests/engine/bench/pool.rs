use std::{thread::sleep, time::Duration};

use super::*;

const JOB: &str = "container: test/busybox
devices: {kind: gpu, count: 4}
phases: [{run: sleep 20}, {run: sleep 40, needs_devices: true}]";
/// Five jobs fit at once, so this needs two rounds on every machine.
const BY_HAND: [&str; 10] = ["m0", "m1", "m2", "m0", "m1", "m0", "m1", "m2", "m0", "m1"];

/// Starts ten jobs, and calls `meanwhile`. Gives the seconds until all have passed, and how many ended on each machine.
fn ten_jobs(
    sandbox: &Sandbox,
    pause: Duration,
    flags: impl Fn(usize) -> String,
    meanwhile: impl FnOnce(),
) -> (f64, String) {
    let began = Instant::now();
    let runs = Vec::from_iter((0..10).map(|index| {
        sleep(pause * u32::from(index > 0));
        sandbox.start(&format!("job.yml {}", flags(index)))
    }));
    meanwhile();
    let ends = Vec::from_iter(runs.into_iter().map(|mut run| {
        // A test's wait has a limit, and these jobs may be slower.
        while !run.has_ended() {
            sleep(Duration::from_millis(50));
        }
        run.wait()
    }));
    let seconds = began.elapsed().as_secs_f64();
    let last_runner = |ran: &Ran| ran.passes().result["attempts"].as_array().unwrap().last().unwrap()["runner"].clone();
    let counts = ["m0", "m1", "m2"].map(|name| ends.iter().filter(|ran| last_runner(ran) == name).count());
    (seconds, format!("{counts:?}"))
}

#[test]
#[ignore = "a benchmark"]
fn ten_jobs_on_three_machines() {
    let sandbox = Sandbox::new();
    let fleet = Fleet::new(sandbox.job(JOB), &[8, 8, 4]);
    for (how, pause) in [("a second apart", Duration::from_secs(1)), ("in the same instant", Duration::ZERO)] {
        fleet.share_with(&sandbox, &serde_json::json!({}));
        let (by_hand, _) = ten_jobs(&sandbox, pause, |index| format!("--runner {}", BY_HAND[index]), || {});
        fleet.share_with(&sandbox, &serde_json::json!({"pool": "gpus"}));
        let (ours, counts) = ten_jobs(&sandbox, pause, |_| String::new(), || {});
        let figure = format!("{:.2}x the time by hand ({ours:.1} s, {by_hand:.1} s), placed {counts}", ours / by_hand);
        report(&format!("Ten jobs in a pool, {how}"), figure);
    }
    let (seconds, counts) = ten_jobs(
        &sandbox,
        Duration::from_secs(1),
        |_| String::new(),
        || {
            sleep(Duration::from_secs(30));
            fleet.machines[0].kill();
        },
    );
    assert_eq!([fleet.things_on(1), fleet.things_on(2)], ["", ""]);
    report("The same with a machine killed", format!("all passed in {seconds:.1} s, placed {counts}; nothing is left"));
}
