//! `runs`, `logs`, a failure's last words, and the pruning of records.

use nix::sys::signal::Signal::SIGTERM;
use serde_json::Value;

use crate::support::*;

#[test]
fn a_phase_is_found_in_a_log_that_was_cut() {
    let sandbox = Sandbox::on_host();
    sandbox
        .config("limits: {log: 20k}")
        .run("phases: [{name: long, run: seq 100000}, {name: short, run: echo only this}]")
        .passes();
    sandbox
        .jobrun("logs --phase long")
        .says("\n1\n2\n")
        .says("truncated here")
        .says("\n100000\n")
        .never_says("only this");
    assert_eq!(sandbox.jobrun("logs --phase short").says("\nonly this\n").stdout.lines().count(), 3);
}

#[test]
fn a_failure_ends_with_its_lines_its_log_and_a_command_that_repeats_it() {
    let sandbox = Sandbox::on_host();
    GitHub::start(&sandbox);
    sandbox.write("src/code", "5");
    sandbox.env("LEVEL", "it's high").env("KEY", "hunter2-secret").env("UNLISTED", "private-value").job(
        "params: {level: {env: LEVEL, default: low}, same: {default: x}}\nsecrets: [KEY]\nsources: {s: {path: src}}\nenv: {SHA: '${{ sha }}'}
phases: [{run: 'echo a.c:1: error: $LEVEL $E $SHA $KEY; seq 100; exit $(cat code)'}]",
    );
    let ran = sandbox.jobrun("job.yml --pr 1234 --repo o/r -e 'E=a b' -e UNLISTED -p same=x");
    let lines = format!("the last lines of phase1:\n  | a.c:1: error: it's high a b {HEAD_SHA} ***\n  | ...\n  | 89\n");
    ran.says(&lines)
        .says(&format!("  | 100\nlog: {}/log\nagain: jobrun rerun ", ran.record.display()))
        .never_says("private-value");
    assert!(!ran.result["command"].to_string().contains("same="));
    sandbox
        .env("LEVEL", "")
        .env("GITHUB_API_URL", "http://127.0.0.1:1")
        .tool("jobrun", &format!("exec {} \"$@\"", binary()));
    let mut again = sandbox.program("sh".as_ref(), "-c");
    again.arg(ran.result["command"].as_str().unwrap()).current_dir("/");
    sandbox.spawn(again).finish().ends("failed", 5, "").says(&lines);
}

#[test]
fn old_records_go_by_age_and_by_size_but_not_a_recent_or_a_live_one() {
    let sandbox = Sandbox::on_host();
    let mut live = sandbox.job("phases: [{run: echo ready; sleep 600}]").start("job.yml");
    let age = |run: &str, age: &str| sandbox.sh(&format!("touch -d '{age} ago' home/runs/{run}/log"));
    age(&live.wait_for("ready\n").run_id().unwrap(), "90 days");
    sandbox.job("phases: [{run: head -c 100000 /dev/zero >f}]\nartifacts: [f]");
    let runs = ["31 days", "3 days", "2 days", "1 minute"].map(|when| {
        let run = sandbox.jobrun("job.yml").passes().run.clone();
        age(&run, when);
        run
    });
    let kept = |config: &str| {
        sandbox.config(config).jobrun("gc").exits(0);
        runs.each_ref().map(|run| sandbox.record(run).exists())
    };
    sandbox
        .jobrun("gc --dry-run")
        .exits(0)
        .says(&format!("run {}: would remove its record\n", runs[0]))
        .never_says(&runs[1]);
    assert!(sandbox.record(&runs[0]).exists());
    assert_eq!(kept(""), [false, true, true, true]);
    assert_eq!(kept("limits: {records: 250k}"), [false, false, true, true]);
    assert_eq!(kept("limits: {records: 0, record_age: 1s}"), [false, false, false, true]);
    live.signal(SIGTERM);
    live.finish().ends("cancelled", 130, "");
}

/// `tests/stored` holds what released versions wrote. Nothing there may be changed.
#[test]
fn a_record_of_version_1_opens_whole() {
    let sandbox = Sandbox::on_host();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/v1");
    sandbox.sh(&format!("cp -r {stored} home"));
    let mut listed = sandbox.jobrun("runs --json").json()[0].take();
    let record = listed.as_object_mut().unwrap().shift_remove("record").unwrap();
    let written: Value =
        serde_json::from_slice(&std::fs::read(format!("{}/result.json", record.as_str().unwrap())).unwrap()).unwrap();
    written.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&listed[field], value, "{field}"));
    sandbox.jobrun("logs --phase build").exits(0).says("compiled").never_says("testing");
    assert!(std::fs::read_to_string(sandbox.jobrun("report").exits(0).stdout.trim()).unwrap().contains("test_softmax"));
}

#[test]
fn gc_leaves_a_users_own_directories_in_the_home() {
    let sandbox = Sandbox::on_host();
    let own = "home/trash/old home/runs/202401011200";
    sandbox.sh(&format!("mkdir -p {own}; touch -d 2024-01-01 {own}"));
    sandbox.jobrun("gc");
    sandbox.sh(&format!("ls {own}"));
}
