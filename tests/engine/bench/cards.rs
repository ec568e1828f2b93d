use std::time::Instant;

use super::report;
use crate::support::*;

fn title(flags: &str) -> &str {
    if flags.is_empty() { "unprivileged" } else { "privileged" }
}

#[test]
#[ignore = "a benchmark"]
fn four_jobs_with_and_without_needs_devices() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    for flags in container_kinds() {
        let [without, with] = ["", ", needs_devices: true"].map(|key| {
            sandbox.job(&rack.job("count: all", &format!("phases: [{{run: sleep 6}}, {{run: sleep 2{key}}}]")));
            let began = Instant::now();
            let runs = [(); 4].map(|()| sandbox.start(&format!("job.yml --docker-options '{flags}'")));
            runs.map(Started::wait).iter().for_each(|ran| _ = ran.passes());
            began.elapsed().as_secs_f64()
        });
        let what = format!("4 jobs (6 s build, 2 s test on all cards), {}", title(flags));
        report(&what, format!("{:.2}x sooner with needs_devices ({with:.1} s, {without:.1} s)", without / with));
    }
}

#[test]
#[ignore = "a benchmark"]
fn sixteen_items_on_four_cards() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: 4", "phases: [{each: '${{ range(16) }}', per_device: 1, run: sleep 2}]"));
    for flags in container_kinds() {
        let ran = sandbox.jobrun(&format!("job.yml --docker-options '{flags}'"));
        let held = ran.passes().result["device_seconds"].as_f64().unwrap();
        report(
            &format!("16 items of 2 s on 4 cards, {}", title(flags)),
            format!("{:.1}% busy while held", 3200.0 / held),
        );
    }
}

/// From SIGKILL of a holder until the next run's script is running on its cards.
#[test]
#[ignore = "a benchmark"]
fn hand_over_after_a_kill() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: all", "phases: [{run: echo working; sleep 600}]"));
    for flags in container_kinds() {
        let start = || sandbox.start(&format!("job.yml --docker-options '{flags}'"));
        let mut holder = start();
        let mut slowest = 0f64;
        holder.wait_for("working");
        for _ in 0..10 {
            let mut next = start();
            next.wait_for("waiting for");
            let killed = Instant::now();
            holder.signal(nix::sys::signal::SIGKILL);
            next.wait_for("working");
            holder = next;
            slowest = slowest.max(killed.elapsed().as_secs_f64());
        }
        report(
            &format!("SIGKILL of a holder until the next job works, {}", title(flags)),
            format!("{slowest:.2} s at worst of 10"),
        );
    }
}
