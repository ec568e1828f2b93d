//! The log, the console, and secrets in them.

use std::{io::Read, process::Stdio};

use crate::support::*;

fn only_run(sandbox: &Sandbox) -> Option<String> {
    std::fs::read_dir(sandbox.path("home/runs")).ok()?.next()?.ok()?.file_name().into_string().ok()
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}

#[test]
fn a_stalled_console_holds_nothing_up_and_still_gets_every_byte() {
    let sandbox = Sandbox::on_host();
    sandbox.job("phases: [{run: 'seq 2000000; printf END'}]");
    let mut jobrun = Daemon(sandbox.command("job.yml").stdout(Stdio::piped()).spawn().unwrap());
    let is_over = |run: String| !sandbox.result(&run).is_null() && sandbox.remains(&run).is_empty();
    eventually("the run's end, with nothing read", || only_run(&sandbox).is_some_and(is_over));

    let mut console = Vec::new();
    jobrun.0.stdout.take().unwrap().read_to_end(&mut console).unwrap();
    assert!(jobrun.0.wait().unwrap().success());
    let expected: String = (1..=2_000_000).map(|n| format!("{n}\n")).collect();
    let log = std::fs::read(sandbox.record(&only_run(&sandbox).unwrap()).join("log")).unwrap();
    assert!(
        holds(&console, format!("{expected}END\n").as_bytes()) && holds(&log, format!("{expected}END\n").as_bytes())
    );
}

#[test]
fn a_closed_console_stops_neither_the_job_nor_the_cleanup() {
    let sandbox = Sandbox::on_host();
    sandbox.job("phases: [{run: seq 100000}, {run: echo last; exit 8}]");
    let mut jobrun = Daemon(sandbox.command("job.yml").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    drop((jobrun.0.stdout.take(), jobrun.0.stderr.take()));
    assert_eq!(jobrun.0.wait().unwrap().code(), Some(8));
    let run = only_run(&sandbox).unwrap();
    assert!(holds(&std::fs::read(sandbox.record(&run).join("log")).unwrap(), b"\nlast\n"));
    assert_eq!(sandbox.remains(&run), [""; 0]);
}

#[test]
fn a_secret_is_masked_when_a_flag_gives_it() {
    let sandbox = Sandbox::on_host();
    let ran = sandbox
        .job("secrets: [KEY]\nphases: [{run: 'echo \"<$KEY>\"; exit 1'}]")
        .jobrun("job.yml -e KEY=hunter2-secret");
    ran.says("<***>").never_says("hunter2").never_says("is not set");
}

#[test]
fn a_value_that_a_script_asks_to_mask_is_hidden_from_then_on() {
    let sandbox = Sandbox::on_host();
    sandbox.job(
        r#"phases:
  - run: T=hunter$((1 + 1)); echo "::add-mask::$T"; echo "<$T>"; echo T=$T | tee -a $JOBRUN_ENV $JOBRUN_OUTPUT $JOBRUN_SUMMARY
  - run: echo "[$T]"; exit 3"#,
    );
    let ran = sandbox.jobrun("job.yml");
    ran.ends("failed", 3, "").says("<***>").says("[***]").never_says("hunter2");
    assert_eq!(sh(&ran.record, "grep -rl hunter2 . || true"), "");

    let under_actions = sandbox.env("GITHUB_ACTIONS", "true").jobrun("job.yml").stdout;
    assert_eq!(Vec::from_iter(under_actions.lines().filter(|line| line.contains("hunter2"))), ["::add-mask::hunter2"]);
}

#[test]
fn one_items_log_can_be_followed_while_it_runs_and_read_afterwards() {
    for at_once in [1, 2] {
        let sandbox = Sandbox::on_host();
        sandbox.job(&format!(
            "phases:\n  - name: t\n    each: [a, b]\n    max_parallel: {at_once}
    run: echo \"first $JOBRUN_ITEM\"; until [ -e $BOX/go ]; do sleep 0.05; done; echo \"last $JOBRUN_ITEM\""
        ));
        let mut run = sandbox.start("job.yml");
        run.wait_for("[a]: started");
        let mut follower = sandbox.start("logs last --item a -f");
        follower.wait_for("first a\n");
        // Items that start together do so in any order.
        let listed = sandbox.jobrun("ps");
        assert!(["t [a", "t [b, a]"].iter().any(|items| listed.stdout.contains(items)), "{listed}");
        sandbox.write("go", "");
        follower.finish().exits(0).says("first a\nlast a\n").never_says(" b\n");
        run.finish().passes();
        sandbox.jobrun("logs last --item b").says("first b\nlast b\n").says("passed").never_says(" a\n");
        sandbox.jobrun("logs last --item c").is_refused("has not run an item `c`");
    }
}
