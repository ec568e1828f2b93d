//! What a person at a terminal gets. `jobrun shell` on every runner is in `behaviour.rs`.

use nix::sys::signal::Signal::SIGTERM;

use crate::support::*;

#[test]
fn a_shell_opens_where_a_phase_failed_and_the_verdict_stands() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: 2", r#"container: test/busybox
phases:
  - run: mkdir sub; echo built >sub/made; echo EARLIER=yes >>$JOBRUN_ENV
  - {name: test, needs_devices: true, each: [good, bad], per_device: 1, workdir: sub, env: {OWN: "${{ item }}"}, run: 'echo "<ran $OWN>"; [ $OWN = good ] || exit 8'}
  - {when: always, run: cat sub/left}"#));
    let mut run = OnTerminal::start(&sandbox, "job.yml --shell-on-failure");
    run.wait_for("jobrun:/workspace/sub$ ")
        .types("echo \"<$(cat made) $EARLIER $JOBRUN_ITEM $JOBRUN_DEVICES>\"; OWN=again sh $JOBRUN_SCRIPT\r");
    run.wait_for("<built yes bad 1>").wait_for("<ran again>").types("echo by $((6 * 7)) >left\r\x04");
    let ran = run.finish();
    ran.ends("failed", 8, "phase test").says("by 42");
    assert!(!String::from_utf8_lossy(&ran.log()).contains("<ran again>"));
    sandbox.jobrun("job.yml --shell-on-failure").is_refused("needs a terminal");
    sandbox.jobrun("shell job.yml").is_refused("needs a terminal");
}

#[test]
fn a_shell_cancels_no_run_of_its_group_and_is_ended_by_a_cancel() {
    let sandbox = Sandbox::new();
    let mut other = sandbox
        .job(&format!("concurrency: g{}\nphases: [{{run: echo ready; sleep 600}}]", unique_seconds()))
        .start("job.yml");
    other.wait_for("ready\n");
    let mut shell = OnTerminal::start(&sandbox, "shell job.yml");
    shell.wait_for("jobrun:/workspace$ ");
    assert!(sandbox.jobrun("ps --json").json().as_array().unwrap().iter().any(|run| run["phase"] == "shell"));
    sandbox.jobrun("cancel last").exits(0);
    shell.finish().ends("cancelled", 130, "jobrun cancel");
    other.signal(SIGTERM);
    other.finish().ends("cancelled", 130, "SIGTERM");
}

#[test]
fn a_live_line_shows_downloads_the_queue_and_phases_and_stays_out_of_the_log() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut holder = sandbox.job(&rack.job("count: all", "phases: [{run: echo holding; sleep 600}]")).start("job.yml");
    holder.wait_for("holding\n");
    let source = format!("sources: {{big: {{file: 'http://{}/f'}}}}", store.local_addr().unwrap());
    sandbox.job(&rack.job("count: 1", &format!("{source}\nphases: [{{name: slow, run: 'until [ -e /rack/go ]; do sleep 0.1; done; printf half; sleep 0.5; echo way'}}]")));
    let mut run = OnTerminal::start(&sandbox, "job.yml");
    let mut connection = store.accept().unwrap().0;
    std::io::Read::read_exact(&mut connection, &mut [0; 16]).unwrap();
    let mut send = |text: &str| std::io::Write::write_all(&mut connection, text.as_bytes()).unwrap();
    send("HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nhalf");
    run.wait_for("big ████████░░░░░░░░ 4 B of 8 B");
    send("more");
    run.wait_for("cards (0 ahead): ");
    holder.signal(SIGTERM);
    run.wait_for("slow: running for 1s");
    sandbox.write("rack/go", "");
    let ran = run.finish();
    ran.passes().says("halfway").says(&"█".repeat(20));
    assert!(String::from_utf8(ran.log()).unwrap().chars().all(|c| c.is_ascii() && c != '\x1b'));
    holder.finish();
}
