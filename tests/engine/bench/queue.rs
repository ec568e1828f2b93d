//! Many runs in the queue of one machine.

use std::time::Instant;

use super::report;
use crate::support::*;

#[test]
#[ignore = "a benchmark"]
fn waiting_host_runs_drain() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(sandbox.env("DOCKER_HOST", "unix:///nowhere"));
    for count in [50, 100, 200] {
        let mut holder =
            sandbox.job(&rack.holding_job("count: 4", &format!("go{count}"))).start("job.yml --runner host");
        holder.wait_for("got ");
        sandbox.job(&rack.job("count: 1", "phases: [{run: 'true'}]"));
        let waiters = Vec::from_iter((0..count).map(|_| {
            let mut waiter = sandbox.start("job.yml --runner host");
            waiter.wait_for("waiting for");
            waiter
        }));
        let began = Instant::now();
        sandbox.write(&format!("rack/go{count}"), "");
        waiters.into_iter().for_each(|waiter| _ = waiter.wait().passes());
        let seconds = began.elapsed().as_secs_f64();
        report(
            &format!("{count} waiting `host` runs on 4 cards end after"),
            format!("{seconds:.1} s, {:.0} ms each", 1000.0 * seconds / count as f64),
        );
    }
}
