use super::*;

#[test]
#[ignore = "a benchmark"]
fn the_cost_of_a_bad_runner() {
    let sandbox = Sandbox::new();
    let first = Engine::private(&sandbox);
    let config = |first: &str| sandbox.config(&format!("runners: {{a: {{docker: '{first}'}}, b: {{host: true}}}}"));
    config("tcp://127.0.0.1:1")
        .job("container: test/busybox\nphases: [{run: '[ ! -d /jobrun ] || { echo ready; sleep 600; }'}]");
    let refused = sandbox.jobrun("job.yml").passes().result["attempts"][0]["seconds"].as_f64().unwrap();
    report("An engine that refuses the connection, until the next runner", format!("{:.0} ms", refused * 1e3));
    let mut started = config(&first.address()).start("job.yml");
    started.wait_for("ready\n");
    let killed = Instant::now();
    first.signal(nix::sys::signal::SIGKILL);
    started.wait_for("runner: b");
    report("An engine that dies in a phase, until the next runner", format!("{} ms", killed.elapsed().as_millis()));
    started.finish().passes();
}
