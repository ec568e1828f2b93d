//! The history, as `runs`, `stats` and the labels show it.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_pull_requests_base_comes_from_github_and_a_branch_from_the_event() {
    let sandbox = Sandbox::on_host();
    GitHub::start(&sandbox);
    sandbox.write("bad", "a");
    sandbox.job("repo: o/r\nphases: [{name: test, each: [a, b], run: '! grep $JOBRUN_ITEM $BOX/bad'}]");
    sandbox.env("GITHUB_ACTIONS", "true").env("GITHUB_REF", "refs/heads/develop").env("GITHUB_SHA", "1111");
    let base = sandbox.jobrun("job.yml").exits(1).run.clone();
    sandbox.write("bad", "a b");
    let ran = sandbox.jobrun("job.yml --pr 1234");
    assert_eq!(ran.exits(1).result["base"], "develop");
    let place = format!("on develop at 1111, in run {base}");
    ran.says(&format!("%0Atest [a]: fails_on_base: it failed {place}%0Atest [b]: new: it passed {place}\n"));
}

#[test]
fn runs_are_filtered_and_only_the_records_shown_are_read() {
    let sandbox = Sandbox::on_host();
    sandbox.sh(&format!("cp -r {}/tests/stored/v1 home", env!("CARGO_MANIFEST_DIR")));
    let old = sandbox.jobrun("runs --json").json()[0]["run"].as_str().unwrap().to_owned();
    let flaky = sandbox.run("phases: [{retry: {attempts: 2}, run: '[ -e f ] || ! touch f'}]").passes().run.clone();
    let failed = sandbox.run("phases: [{run: exit 3}]").run;
    let listed = |flags: &str| {
        let runs = sandbox.jobrun(&format!("runs --json {flags}")).json();
        Vec::from_iter(runs.as_array().unwrap().iter().map(|run| run["run"].as_str().unwrap().to_owned()))
    };
    assert_eq!(listed("--status PASSED,fault --since 1h"), [&*flaky]);
    assert_eq!(listed("--since 1h"), [&*failed, &*flaky]);
    let table = sandbox.jobrun("runs job --status passed").stdout;
    assert!(table.contains("cards  waited  flaky") && table.ends_with(" 1\n"), "{table}");
    sandbox.jobrun("runs --status green").is_refused("timed_out");

    // Reading a pipe would never end.
    sandbox.sh(&format!("cd home/runs/{old}; rm result.json; mkfifo result.json"));
    assert_eq!(listed("-n 1"), [&*failed]);
}

/// The first runner is down, so jobs fall back to the second.
const THREE_RUNNERS: &str = "runners: {down: {docker: 'unix:///nowhere'}, busy: {host: true}, spare: {host: true}}";

#[test]
fn runs_names_the_runner_and_the_pull_request_even_of_a_run_in_progress_or_an_old_one() {
    let sandbox = Sandbox::without_engine();
    GitHub::start(sandbox.config(THREE_RUNNERS));
    sandbox.sh(&format!("cp -r {}/tests/stored/v1 home", env!("CARGO_MANIFEST_DIR")));
    sandbox.job("repo: o/r\nphases: [{run: 'echo ready; until [ -e $BOX/go ]; do sleep 0.05; done'}]");
    let mut started = sandbox.start("job.yml --pr 1234");
    started.wait_for("ready\n");
    eventually("the runner in the record", || sandbox.jobrun("runs --json").json()[0]["runner"] == "busy");
    sandbox.write("go", "");
    started.finish().passes();

    let listed = sandbox.jobrun("runs --json").json();
    assert_eq!((&listed[0]["runner"], &listed[0]["pr"]), (&json!("busy"), &json!(1234)));
    assert_eq!(listed[1]["runner"], "gpu-2");
    let table = sandbox.jobrun("runs -n 1").stdout;
    assert!(regex::Regex::new(r"job +#1234 +passed +\S+ +busy\n").unwrap().is_match(&table), "{table}");
}

#[test]
fn stats_show_a_runner_that_had_no_run_as_idle() {
    let sandbox = Sandbox::without_engine();
    sandbox.config(THREE_RUNNERS).run("phases: [{run: ':'}]").passes();
    sandbox.jobrun("job.yml --runner host").passes();
    let runners = |flags: &str| {
        let stats = sandbox.jobrun(&format!("stats --json {flags}")).never_says("warning").json();
        let all = stats["runners"].as_array().unwrap().iter();
        all.map(|one| json!([one["runner"], one["runs"], one["faults"], one["idle"]])).collect::<Value>()
    };
    let expected = json!([["down", 1, 1, false], ["busy", 1, 0, false], ["spare", 0, 0, true], ["host", 1, 0, false]]);
    assert_eq!(runners(""), expected);
    // As an older release leaves the history.
    rusqlite::Connection::open(sandbox.path("home/history.db")).unwrap().execute_batch("DROP TABLE attempts").unwrap();
    assert_eq!(runners(""), expected);

    sandbox.jobrun("stats").says("\nspare   0     0       idle  ");
    let metrics = sandbox.jobrun("stats --prometheus");
    metrics.says("jobrun_runner_idle{runner=\"spare\"} 1\n").says("jobrun_runner_idle{runner=\"busy\"} 0\n");
    sandbox.jobrun("stats --html page.html").exits(0);
    assert!(sandbox.read("page.html").contains("<td>spare</td><td>0</td><td>0</td><td>idle</td>"));

    let mut started = sandbox.job("phases: [{run: echo ready; sleep 600}]").start("job.yml --runner spare");
    started.wait_for("ready\n");
    let only_spare_is_busy = json!([["down", 0, 0, true], ["busy", 0, 0, true], ["spare", 0, 0, false]]);
    eventually("the run in progress", || runners("--since 1ms") == only_spare_is_busy);
    started.signal(nix::sys::signal::Signal::SIGTERM);
    started.finish().exits(130);
}

#[test]
fn runs_of_several_homes_write_to_one_history_at_once_and_it_outlives_their_records() {
    let sandbox = Sandbox::on_host();
    sandbox.config("history: shared/history.db").job("phases: [{each: [a, b], run: ':'}]");
    let start = |number: u32| {
        sandbox.env("JOBRUN_HOME", sandbox.path(&format!("home{}", number % 3)).display()).start("job.yml")
    };
    for started in Vec::from_iter((0..6).map(start)) {
        started.wait().exits(0).never_says("warning");
    }
    assert_eq!(sandbox.jobrun("runs --json").json().as_array().unwrap().len(), 2);
    sandbox.sh("rm -r home*/runs");
    assert_eq!(sandbox.jobrun("stats --json").json()["runs"], 6);

    sandbox.sh("mkdir home2/runs");
    sandbox.config("history: shared/history.db\nlimits: {record_age: 1ms, history_age: 1ms}").jobrun("gc").exits(0);
    assert_eq!(sandbox.jobrun("stats --json").json()["runs"], 4);
}

#[test]
fn a_locked_history_is_a_warning_and_takes_the_run_in_later() {
    let sandbox = Sandbox::on_host();
    sandbox.run("phases: [{run: ':'}]").passes();
    let other = rusqlite::Connection::open(sandbox.path("home/history.db")).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    sandbox.jobrun("job.yml").passes().says("warning: cannot use the history").says("database is locked");
    drop(other);
    assert_eq!(sandbox.jobrun("stats --json").json()["runs"], 2);
}

/// Card 0 computes, and card 1 does not.
const SMI: &str = r#"case $1 in
  --query-gpu=*) printf 'index, name, memory.total [MiB], memory.used [MiB], uuid, utilization.gpu [%%]\n'
    printf '0, Card, 1000 MiB, 0 MiB, GPU-a, 97 %%\n1, Card, 1000 MiB, 0 MiB, GPU-b, 0 %%\n' ;;
  *) echo 'gpu_uuid, pid, process_name' ;;
esac"#;

fn milliseconds(moment: &Value) -> i64 {
    moment.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

#[test]
fn stats_begin_at_the_first_run_and_keep_the_idle_time_after_it() {
    let sandbox = Sandbox::on_host();
    let first = milliseconds(&sandbox.run("phases: [{run: ':'}]").passes().result["started"]);
    sandbox.jobrun("job.yml").passes();
    let stats = sandbox.jobrun("stats --json").json();
    assert_eq!((milliseconds(&stats["since"]), &stats["runs"]), (first, &json!(2)));

    let history = rusqlite::Connection::open(sandbox.path("home/history.db")).unwrap();
    history.execute("UPDATE runs SET started = started - 8 * 86400000 WHERE started = ?", [first]).unwrap();
    let stats = sandbox.jobrun("stats --json").json();
    let days = (milliseconds(&stats["until"]) - milliseconds(&stats["since"])) / 86_400_000;
    assert_eq!((days, &stats["runs"]), (7, &json!(1)));
}

#[test]
fn stats_tell_use_from_holding_and_keep_names_as_text() {
    let sandbox = Sandbox::on_host();
    let kind = format!("kind{}", fastrand::u32(..));
    let name = "a\"} 1\njobrun_fake{b=\"\\";
    sandbox.tool("nvidia-smi", SMI);
    sandbox.config(&format!("device_kinds: {{{kind}: {{tool: nvidia-smi}}}}")).env("NAME", name);
    sandbox.run(&format!(
        "devices: {{kind: {kind}, count: 2}}\nphases:
  - {{each: ['${{{{ host_env.NAME }}}}'], retry: {{attempts: 2}}, run: 'sleep 0.2; [ -e f ] || ! touch f'}}
  - {{timeout: 3s, run: sleep 60}}"
    ));
    let stats = sandbox.jobrun("stats --json --since 1h").json();
    let number = |value: &Value| value.as_f64().unwrap();
    let [working, idle] = [0, 1].map(|id| &stats["cards"][id]);
    assert_eq!(
        (&working["card"], &working["scripts"], &working["failures"]),
        (&json!(format!("{kind}:0")), &json!(3), &json!(2))
    );
    assert!(number(&working["used_seconds"]) > 3.0 && idle["used_seconds"] == 0.0, "{stats}");
    let [since, until] = ["since", "until"].map(|end| milliseconds(&stats[end]));
    let span = (until - since) as f64 / 1000.0;
    assert!((number(&idle["held_share"]) * span - number(&stats["lost"]["unused"])).abs() < 0.1, "{stats}");
    assert!(number(&stats["lost"]["hangs"]) > 5.9 && number(&stats["lost"]["retries"]) > 0.39, "{stats}");
    assert_eq!((&stats["flaky"][0]["name"], &stats["slowest"][0]["name"]), (&json!(name), &json!(name)));
    assert_eq!((&stats["runs"], &stats["waits"][0]["job"]), (&json!(1), &json!("job")));
    assert_eq!(sandbox.jobrun("stats other --json").json()["cards"][0]["held_seconds"], 0.0);

    let sample = regex::Regex::new(r#"^jobrun_\w+(\{(\w+="([^"\\]|\\["\\n])*",?)+\})? [\d.]+$"#).unwrap();
    let metrics = sandbox.jobrun("stats --prometheus");
    assert!(metrics.stdout.lines().all(|line| line.starts_with("# ") || sample.is_match(line)), "{metrics}");
    metrics.says(r#"name="a\"} 1\njobrun_fake{b=\"\\"} 1"#).says("jobrun_runs{status=\"timed_out\"} 1\n");
    sandbox.jobrun("stats").says("1 run since ").says("holding without use").never_says("\njobrun_fake");
}

#[test]
fn stats_count_a_run_once_for_each_runner_that_it_tried() {
    let sandbox = Sandbox::without_engine();
    sandbox.config("runners: {a: {host: true}, b: {docker: 'unix:///nowhere'}}").job("phases: [{run: exit 3}]");
    sandbox.jobrun("job.yml --fallback-on failure").exits(3);
    let stats = sandbox.jobrun("stats --json").json();
    assert_eq!([&stats["runners"][0]["runs"], &stats["runners"][1]["runs"]], [1, 1], "{stats}");
}
