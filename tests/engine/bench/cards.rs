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

/// The processor time so far of all that the tests can see, in seconds. That includes the engine and its containers.
fn processor_seconds() -> f64 {
    let ticks = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        // Its own time, and that of its children that have ended.
        Some(stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4).flat_map(str::parse::<f64>).sum::<f64>())
    };
    let is_process = |entry: &std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with(char::is_numeric);
    std::fs::read_dir("/proc").unwrap().flatten().filter(is_process).filter_map(ticks).sum::<f64>() / 100.0
}

#[test]
#[ignore = "a benchmark"]
fn fifty_waiters() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: all", "phases: [{run: echo working; sleep 600}]"));
    let runs = Vec::from_iter((0..=50).map(|index| {
        let mut run = sandbox.start("job.yml");
        run.wait_for(if index == 0 { "working" } else { "waiting for" });
        run
    }));
    let before = processor_seconds();
    std::thread::sleep(std::time::Duration::from_secs(30));
    report("50 waiters, with the engine", format!("{:.2} of a core", (processor_seconds() - before) / 30.0));
    for run in runs.into_iter().rev() {
        run.signal(nix::sys::signal::SIGTERM);
        run.finish();
    }
}

#[test]
#[ignore = "a benchmark"]
fn eight_cards_come_free_together() {
    let sandbox = Sandbox::new();
    let kind = format!("kind{}", fastrand::u32(..));
    let table = "echo 'index, name, memory.total [MiB], memory.used [MiB]'; seq -f '%g, Card, 1000 MiB, 0 MiB' 0 7";
    sandbox.tool("nvidia-smi", &format!("sleep 1; case $1 in --query-gpu=*) {table} ;; esac"));
    let node = format!("{}/card{{id}}", device_nodes("card{0..7}"));
    sandbox.config(&serde_json::json!({"device_kinds": {&kind: {"tool": "nvidia-smi", "node": node}}}).to_string());
    let start = |count: &str, words: &str| {
        let job = format!("devices: {{kind: {kind}, count: {count}}}\nphases: [{{run: echo working; sleep 600}}]");
        let mut run = sandbox.job(&job).start("job.yml");
        run.wait_for(words);
        run
    };
    let holder = start("all", "working");
    let mut waiters = [(); 8].map(|()| start("1", "waiting for"));
    let killed = Instant::now();
    holder.signal(nix::sys::signal::SIGKILL);
    waiters.iter_mut().for_each(|waiter| _ = waiter.wait_for("devices: took"));
    report(
        "8 free cards go to 8 waiters, with a tool that takes 1 s a call",
        format!("{:.1} s", killed.elapsed().as_secs_f64()),
    );
    for waiter in waiters {
        waiter.signal(nix::sys::signal::SIGTERM);
        waiter.finish();
    }
}
