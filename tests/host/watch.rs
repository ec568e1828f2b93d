//! `jobrun watch` against a stand-in GitHub.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const WATCH: &str = "watch job.yml --check 'gpu*'";
const PASS: &str = "true";
/// It goes on until the test makes the file `go`.
const WAIT: &str = "until [ -e $BOX/go ]; do sleep 0.05; done";

fn stuck() -> Vec<Value> {
    vec![actions_job("lint", "success", 40), actions_job("gpu (a100)", "queued", 40)]
}

/// Its job notes each start, and then runs `script`.
fn machine(script: &str) -> (Sandbox, Actions) {
    let sandbox = Sandbox::on_host();
    sandbox.env("GITHUB_TOKEN", "ghp_0123456789abcdef").config("limits: {idle: 1s}").write("started", "");
    sandbox.job(&format!(
        "repo: o/r\nskip: [{{if: pr.number == 99, reason: not this one}}]\nenv: {{PR: '${{{{ pr.number }}}}', SHA: '${{{{ sha }}}}'}}\n\
         phases: [{{run: 'echo $PR >>$BOX/started; {script}', fault_on: [99]}}]"
    ));
    let actions = Actions::start(&sandbox);
    (sandbox, actions)
}

fn with_stuck_pull(script: &str) -> (Sandbox, Actions) {
    let (sandbox, actions) = machine(script);
    actions.repository().push(1, &head_of(1), stuck());
    (sandbox, actions)
}

/// The pull requests for which the job has started.
fn started(sandbox: &Sandbox) -> Vec<u64> {
    sandbox.read("started").lines().map(|line| line.parse().unwrap()).collect()
}

fn once(sandbox: &Sandbox) -> Ran {
    let ran = sandbox.start(&format!("{WATCH} --once")).wait();
    ran.exits(0);
    ran
}

fn watching<'a>(sandbox: &'a Sandbox, flags: &str) -> Started<'a> {
    sandbox.spawn_with_one_output(sandbox.command(&format!("{WATCH} --every 50ms {flags}")))
}

#[track_caller]
fn wait_for_states(actions: &Actions, sha: &str, states: &[&str]) {
    eventually("the statuses", || actions.states_of(sha).len() >= states.len());
    assert_eq!(actions.states_of(sha), states, "{:?}", actions.statuses_of(sha));
}

fn wait_until_running(sandbox: &Sandbox, actions: &Actions) {
    wait_for_states(actions, &head_of(1), &["pending"]);
    eventually("the job's start", || started(sandbox) == [1]);
}

#[test]
fn only_a_stuck_or_lost_primary_of_an_open_head_is_run_and_only_once() {
    let (sandbox, actions) = machine("[ $PR != 2 ]");
    let mut forged = actions_job("gpu", "failure", 5);
    forged["annotations"] = json!([{"message": LOST_RUNNER}]);
    let mut unexplained = lost_job("gpu");
    unexplained["annotations"] = json!([{"message": "Process completed with exit code 1."}]);
    let mut timed_out = lost_job("gpu");
    timed_out["annotations"] = json!([{"message": "jobrun ends this job: timed out"}, {"message": LOST_RUNNER}]);
    let cases = [
        stuck(),
        vec![lost_job("gpu")],
        vec![lost_job("gpu (a100)"), actions_job("gpu (h100)", "in_progress", 90)],
        // From here on, none is run.
        vec![actions_job("gpu", "queued", 29)],
        vec![actions_job("gpu", "in_progress", 90)],
        vec![actions_job("gpu", "failure", 90)],
        vec![actions_job("gpu (a100)", "failure", 90), actions_job("gpu (h100)", "queued", 90)],
        vec![actions_job("cpu", "queued", 90)],
        vec![actions_job("cpu", "queued", 90), actions_job("gpu", "waiting", 90)],
        vec![actions_job("cpu", "queued", 90), actions_job("gpu", "pending", 90)],
        vec![actions_job("cpu", "failure", 90), actions_job("gpu", "cancelled", 90)],
        vec![forged],
        vec![unexplained],
        vec![timed_out],
        vec![],
    ];
    let mut repository = actions.repository();
    for (number, jobs) in (1..).zip(cases) {
        repository.push(number, &head_of(number), jobs);
    }
    // Its run awaits approval.
    repository.push(20, &head_of(20), vec![]);
    repository.add_run(20, 1, vec![]);
    // Only its old head is stuck.
    repository.push(21, &head_of(21), stuck());
    repository.push(21, &head_of(121), vec![]);
    // It has the commit of one that was let in, and is closed now.
    repository.push(22, &head_of(22), stuck());
    repository.pull(22)["state"] = "closed".into();
    repository.push(23, &head_of(22), vec![]);
    // A job of the same name has failed in another workflow, and a newer run has passed in the same one.
    for (number, workflow, state) in [(24, 2, "failure"), (25, 1, "success")] {
        repository.push(number, &head_of(number), stuck());
        repository.add_run(number, workflow, vec![actions_job("gpu", state, 5)]);
    }
    repository.push(99, &head_of(99), stuck());
    drop(repository);

    let listed = sandbox.jobrun(&format!("{WATCH} --dry-run"));
    listed
        .exits(0)
        .says("#1 at 000000000001: `gpu (a100)` has been queued for 40m")
        .says("#2 at 000000000002: `gpu` lost its agent");
    assert_eq!((listed.stdout.lines().count(), actions.repository().statuses.len()), (4, 0), "{listed}");

    for _ in 0..2 {
        once(&sandbox);
        let mut numbers = started(&sandbox);
        numbers.sort();
        assert_eq!(numbers, [1, 2, 3]);
        assert_eq!(actions.states_of(&head_of(1)), ["pending", "success"]);
        assert_eq!(actions.states_of(&head_of(2)), ["pending", "failure"]);
        assert_eq!(actions.statuses_of(&head_of(99)), ["success: skipped: not this one"]);
        assert_eq!(actions.repository().statuses.len(), 7);
    }
}

const SHUT_DOWN: &str =
    "The runner has received a shutdown signal. This can happen when the runner service is stopped.";
const STEP_CANCELLED: &str = "The operation was canceled.";
const TERM: &str = "Process completed with exit code 143.";
const EXIT_1: &str = "Process completed with exit code 1.";
const INTERRUPTED: &[&str] = &["success", "cancelled", "skipped", "success"];
const FAILED: &[&str] = &["success", "failure", "skipped", "success"];

/// A job that was cancelled when it had been queued for so long.
fn cancelled_in_queue(minutes: i64, annotation: &str) -> Value {
    let mut job = explained_job("gpu", "cancelled", &[], &[annotation], &[]);
    job["created_at"] = minutes_ago(minutes + 60).into();
    job["completed_at"] = minutes_ago(60).into();
    job
}

#[test]
fn each_way_to_end_is_told_apart_with_either_kind_of_token() {
    const LOST: Option<&str> = Some("lost its agent");
    const EXPIRED: Option<&str> = Some("expired in GitHub's queue");
    const BY_PERSON: &str = "The run was canceled by @author.";
    const BY_CONCURRENCY: &str = "Canceling since a higher priority waiting request for gpu-1234 exists";
    const TIMED_OUT: &str = "The job has exceeded the maximum execution time of 30m0s";
    const NO_AGENT: &str = "The job has exceeded the maximum execution time while awaiting a runner for 24h0m0s";
    const NOT_ACQUIRED: &str = "The job was not acquired by Runner of type self-hosted even after multiple attempts";
    const ON_PURPOSE: &str = "jobrun ends this job: timed out";
    let job = |state, steps, annotations, log| vec![explained_job("gpu", state, steps, annotations, log)];
    let beside_a_lost_one = |jobs: Vec<Value>| [jobs, vec![lost_job("gpu (h100)")]].concat();
    let mut lost_at_once = job("failure", &[], &[LOST_RUNNER], &[]);
    lost_at_once[0]["runner_name"] = "gpu-1".into();
    let mut rejected = vec![cancelled_in_queue(24 * 60, "The deployment was rejected.")];
    rejected[0]["conclusion"] = "failure".into();
    let two_failures = &["failure", "failure", "success"];
    let failed_then_interrupted = &["failure", "cancelled", "success"];
    let cases = [
        ("not acquired", vec![cancelled_in_queue(15, NOT_ACQUIRED)], EXPIRED),
        ("a day in the queue", vec![cancelled_in_queue(24 * 60, NO_AGENT)], EXPIRED),
        ("a power cut", vec![lost_job("gpu")], LOST),
        ("a power cut before the first step", lost_at_once, LOST),
        ("a shutdown", job("failure", INTERRUPTED, &[STEP_CANCELLED], &[SHUT_DOWN, STEP_CANCELLED]), LOST),
        ("a shutdown that left no log", job("failure", INTERRUPTED, &[STEP_CANCELLED], &[]), LOST),
        (
            "a shutdown as a cancel",
            job("cancelled", INTERRUPTED, &[STEP_CANCELLED], &[SHUT_DOWN, STEP_CANCELLED]),
            LOST,
        ),
        ("a shutdown that hit the step first", job("failure", FAILED, &[TERM], &[SHUT_DOWN, TERM]), LOST),
        ("a failed test", job("failure", FAILED, &[EXIT_1], &[EXIT_1]), None),
        ("a test that TERM ended", job("failure", FAILED, &[TERM], &[TERM]), None),
        ("a failed test and a shutdown", job("failure", FAILED, &[EXIT_1, SHUT_DOWN], &[EXIT_1, SHUT_DOWN]), None),
        ("a failed action and a shutdown", job("failure", two_failures, &[TERM], &[SHUT_DOWN, TERM]), None),
        ("TERM, and later a shutdown", job("failure", failed_then_interrupted, &[TERM], &[TERM, SHUT_DOWN]), None),
        ("wrap's timeout", job("failure", INTERRUPTED, &[ON_PURPOSE], &[ON_PURPOSE, SHUT_DOWN, STEP_CANCELLED]), None),
        ("timeout-minutes", job("cancelled", INTERRUPTED, &[TIMED_OUT], &[STEP_CANCELLED]), None),
        ("a person", job("cancelled", INTERRUPTED, &[BY_PERSON], &[STEP_CANCELLED]), None),
        ("a person, then a shutdown", job("cancelled", INTERRUPTED, &[BY_PERSON], &[STEP_CANCELLED, SHUT_DOWN]), None),
        ("concurrency", job("cancelled", INTERRUPTED, &[BY_CONCURRENCY], &[STEP_CANCELLED]), None),
        ("concurrency in the queue", vec![cancelled_in_queue(15, BY_CONCURRENCY)], None),
        ("a person after 23 hours", vec![cancelled_in_queue(23 * 60, BY_PERSON)], None),
        ("a person after days without approval", vec![cancelled_in_queue(72 * 60, BY_PERSON)], None),
        ("a reviewer's refusal", rejected, None),
        (
            "fail-fast",
            vec![actions_job("cpu", "failure", 9), cancelled_in_queue(15, "The strategy was canceled")],
            None,
        ),
        ("a failed test in a cancelled job", beside_a_lost_one(job("cancelled", FAILED, &[EXIT_1], &[EXIT_1])), None),
        (
            "a failed test in a running job",
            beside_a_lost_one(job("in_progress", &["failure", "in_progress"], &[], &[])),
            None,
        ),
    ];
    let (sandbox, actions) = machine(PASS);
    for (number, (_, jobs, _)) in (1..).zip(&cases) {
        actions.repository().push(number, &head_of(number), jobs.clone());
    }
    // Here GitHub fails the run, and cancels only the job.
    actions.repository().runs[0]["conclusion"] = "failure".into();

    let mut mistakes = Vec::new();
    for token in ["ghp_0123456789abcdef", FINE_GRAINED_TOKEN] {
        let listed = sandbox.env("GITHUB_TOKEN", token).jobrun(&format!("{WATCH} --dry-run"));
        listed.exits(0);
        for (number, (name, _, expected)) in (1..).zip(&cases) {
            let line = listed.stdout.lines().find(|line| line.starts_with(&format!("#{number} ")));
            let found = line.and_then(|line| line.split("` ").nth(1));
            if found != *expected {
                mistakes.push(format!("{name}, with {token}: {found:?}"));
            }
        }
        assert_eq!(mistakes, [""; 0]);
    }
}

#[test]
fn a_fine_grained_token_is_refused_once_and_a_huge_log_is_read_once() {
    let (sandbox, actions) = machine(WAIT);
    let mut killed = explained_job("gpu", "failure", FAILED, &[TERM], &[SHUT_DOWN, TERM]);
    killed["log"] = ("compiling\n".repeat(4 << 20) + killed["log"].as_str().unwrap()).into();
    actions.repository().push(1, &head_of(1), vec![killed]);
    sandbox.env("GITHUB_TOKEN", FINE_GRAINED_TOKEN).config("limits: {idle: 1m}");
    let watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    actions.wait_for_polls(2);
    sandbox.write("go", "");
    wait_for_states(&actions, &head_of(1), &["pending", "success"]);
    let requests = actions.github.server.requests();
    let count = |words| requests.iter().filter(|request| request.path.contains(words)).count();
    assert_eq!((count("/annotations"), count("/logs")), (1, 1), "{}", watch.output());
}

#[test]
fn the_watch_goes_on_without_the_server_of_the_logs() {
    let (sandbox, actions) = machine(PASS);
    actions.repository().log_server = Server::start(|_| Reply::new(503, "")).url;
    actions.repository().push(1, &head_of(1), vec![explained_job("gpu", "failure", INTERRUPTED, &[], &[SHUT_DOWN])]);
    once(&sandbox);
    assert_eq!(actions.states_of(&head_of(1)), ["pending", "success"]);
}

#[test]
fn a_log_that_comes_late_stops_the_run_of_a_job_that_was_ended_on_purpose() {
    let (sandbox, actions) = machine(WAIT);
    let ended = |log| vec![explained_job("gpu", "failure", INTERRUPTED, &[], log)];
    actions.repository().push(1, &head_of(1), ended(&[]));
    sandbox.env("GITHUB_TOKEN", FINE_GRAINED_TOKEN);
    let _watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    actions.repository().set_jobs(1, ended(&["jobrun ends this job: timed out", SHUT_DOWN]));
    wait_for_states(&actions, &head_of(1), &["pending", "error"]);
}

#[test]
fn a_job_is_run_when_it_has_waited_long_enough_or_loses_its_runner_later() {
    let (sandbox, actions) = machine(PASS);
    actions.repository().push(1, &head_of(1), vec![actions_job("gpu", "in_progress", 90)]);
    let mut watch = watching(&sandbox, "--queued-for 3s");
    actions.wait_for_polls(1);
    actions.repository().push(2, &head_of(2), vec![actions_job("gpu", "queued", 0)]);
    watch.wait_for("#2 at 000000000002: `gpu` has been queued for 3");
    actions.repository().set_jobs(1, vec![lost_job("gpu")]);
    wait_for_states(&actions, &head_of(1), &["pending", "success"]);
    assert_eq!(started(&sandbox), [2, 1]);
}

#[test]
fn a_push_cancels_the_run_for_the_older_head_and_closing_does_too() {
    let (sandbox, actions) = with_stuck_pull(WAIT);
    let mut watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    actions.repository().push(1, &head_of(101), stuck());
    watch.wait_for("the pull request has a newer commit, so its run is cancelled");
    wait_for_states(&actions, &head_of(101), &["pending"]);
    assert_eq!(actions.states_of(&head_of(1)), ["pending", "error"]);
    actions.repository().pull(1)["state"] = "closed".into();
    wait_for_states(&actions, &head_of(101), &["pending", "error"]);
}

#[test]
fn it_stops_early_if_the_primary_passes_and_goes_on_if_it_only_starts() {
    let (sandbox, actions) = with_stuck_pull(WAIT);
    let mut watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    actions.repository().set_jobs(1, vec![actions_job("gpu", "in_progress", 40)]);
    actions.wait_for_polls(2);
    assert!(!watch.output().contains("cancelled"), "{}", watch.output());
    actions.repository().set_jobs(1, vec![actions_job("gpu", "success", 40)]);
    watch.wait_for("its run has stopped");
    assert_eq!(actions.statuses_of(&head_of(1))[1..], ["success: passed: the primary job passed first"]);
}

#[test]
fn it_posts_no_success_after_the_primary_has_failed() {
    let (sandbox, actions) = with_stuck_pull(WAIT);
    let mut watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    actions.repository().set_jobs(1, vec![actions_job("gpu", "failure", 40)]);
    actions.wait_for_polls(3);
    sandbox.write("go", "");
    watch.wait_for("#1 at 000000000001: its run has");
    assert_eq!(actions.states_of(&head_of(1)), ["pending", "error"]);
}

#[test]
fn a_fault_is_tried_three_times_however_often_the_watch_starts() {
    let (sandbox, actions) = with_stuck_pull("exit 99");
    once(&sandbox);
    assert_eq!(started(&sandbox), [1]);
    watching(&sandbox, "").wait_for("3 runs have ended in a fault, so it is not run again");
    once(&sandbox);
    assert_eq!(actions.states_of(&head_of(1)), ["pending", "error"].repeat(3));
}

#[test]
fn stopping_or_killing_the_watch_cancels_its_run_and_costs_no_try() {
    let (sandbox, actions) = with_stuck_pull(WAIT);
    for (round, signal) in (1..).zip([Signal::SIGTERM, Signal::SIGKILL, Signal::SIGINT]) {
        let watch = watching(&sandbox, "");
        eventually("the run", || {
            actions.states_of(&head_of(1)).len() == 2 * round - 1 && started(&sandbox).len() == round
        });
        watch.signal(signal);
        assert_eq!(watch.wait().code, (signal != Signal::SIGKILL).then_some(130));
        wait_for_states(&actions, &head_of(1), &["pending", "error"].repeat(round));
    }
    sandbox.write("go", "");
    once(&sandbox);
    assert_eq!(actions.states_of(&head_of(1))[6..], ["pending", "success"]);
}

#[test]
fn after_a_power_cut_no_status_stays_pending_even_on_an_old_head() {
    let (sandbox, actions) = with_stuck_pull(WAIT);
    let watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    let run = watch.run_id().unwrap();
    watch.kill_with_children();
    eventually("the cleanup", || sandbox.remains(&run).is_empty());
    actions.repository().push(1, &head_of(101), vec![]);
    for _ in 0..2 {
        once(&sandbox);
        assert_eq!(actions.statuses_of(&head_of(1))[1..], [format!("error: fault: run {run} was killed")]);
    }
}

#[test]
fn a_pending_status_of_another_machine_is_respected_until_its_run_must_be_dead() {
    let (sandbox, actions) = machine(PASS);
    let ourselves = sandbox.sh("echo $(id -un)@$(uname -n)");
    let mut repository = actions.repository();
    for (number, account, age) in
        [(1, "ci@other", 30), (2, "ci@other", 13 * 60), (3, &*ourselves, 1), (4, "ci@agent", 1)]
    {
        repository.push(number, &head_of(number), stuck());
        let status =
            repository.add_status(&head_of(number), "pending", &format!("run 0123456789ab, by {account}"), age);
        if number == 4 {
            status["target_url"] = "https://github.invalid/o/r/actions/runs/4".into();
        }
    }
    drop(repository);
    once(&sandbox);
    assert_eq!(started(&sandbox), [2, 3, 4]);
    assert_eq!(actions.states_of(&head_of(3)), ["pending", "error", "pending", "success"]);
}

#[test]
fn a_verdict_that_was_reached_during_an_outage_is_posted_afterwards_and_not_repeated() {
    let (sandbox, actions) = with_stuck_pull(&format!("{WAIT}; exit 1"));
    let mut watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    actions.repository().trouble = Some(Box::new(|_| Some(Reply::new(503, ""))));
    sandbox.write("go", "");
    watch
        .wait_for("the commit status was not posted")
        .wait_for("its run has reached a verdict")
        .wait_for("the watch goes on");
    actions.repository().trouble = None;
    watch.wait_for("GitHub answers again");
    actions.wait_for_polls(2);
    assert_eq!(actions.states_of(&head_of(1)), ["pending", "failure"]);
    assert_eq!((started(&sandbox), watch.output().matches("the watch goes on").count()), (vec![1], 1));
}

#[test]
fn nothing_is_asked_while_a_rate_limit_lasts() {
    let (sandbox, actions) = machine(PASS);
    let mut watch = watching(&sandbox, "");
    actions.wait_for_polls(1);
    let reset = jiff::Timestamp::now().as_second() + 3000;
    let refusal = move || Reply::new(403, "{}").header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", reset);
    actions.repository().trouble = Some(Box::new(move |_| Some(refusal())));
    watch.wait_for("the rate limit lasts another ");
    let asked = actions.github.server.requests().len();
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(actions.github.server.requests().len(), asked);
}

#[test]
fn one_run_that_cannot_be_read_holds_up_no_other_and_a_wrong_repository_ends_the_watch() {
    let (sandbox, actions) = with_stuck_pull(PASS);
    actions.repository().push(2, &head_of(2), stuck());
    let gone = |request: &Request| request.path.contains("/runs/1/jobs").then(|| Reply::new(404, "{}"));
    actions.repository().trouble = Some(Box::new(gone));
    let mut watch = watching(&sandbox, "");
    watch.wait_for("#2 at 000000000002: its run has reached a verdict");
    actions.wait_for_polls(2);
    assert_eq!(watch.output().matches("runs/1/jobs failed: 404").count(), 1, "{}", watch.output());
    drop(watch);

    actions.repository().trouble = Some(Box::new(|_| Some(Reply::new(404, r#"{"message": "Not Found"}"#))));
    watching(&sandbox, "").wait().exits(125).says("/repos/o/r/pulls failed: 404 Not Found");
}

#[test]
fn a_watch_that_has_used_its_share_goes_on_in_githubs_next_hour() {
    let (sandbox, actions) = with_stuck_pull(PASS);
    let reset = jiff::Timestamp::now().as_second() + 4;
    // The first request alone is half of this limit.
    let small_limit = move |request: &Request| {
        let empty = Reply::json(&serde_json::json!({"total_count": 0, "workflow_runs": []}));
        let is_limited = request.path.contains("status=failure") && jiff::Timestamp::now().as_second() < reset;
        is_limited.then(|| empty.header("x-ratelimit-limit", 2).header("x-ratelimit-reset", reset))
    };
    actions.repository().trouble = Some(Box::new(small_limit));
    let _watch = watching(&sandbox, "");
    wait_for_states(&actions, &head_of(1), &["pending", "success"]);
    assert!(jiff::Timestamp::now().as_second() >= reset);
}

#[test]
fn sixty_polls_of_500_changing_pull_requests_cost_under_a_fifth_of_the_hourly_limit() {
    let (sandbox, actions) = machine(PASS);
    let busy = || vec![actions_job("gpu", "in_progress", 10)];
    actions.repository().push(1, &head_of(1), stuck());
    for number in 2..=500 {
        actions.repository().push(number, &head_of(number), busy());
    }
    let _watch = watching(&sandbox, "");
    // It is on the last page.
    wait_for_states(&actions, &head_of(1), &["pending", "success"]);
    for poll in 0..60 {
        for number in (2 + poll * 5..).take(5) {
            actions.repository().push(number, &head_of(1000 + number), busy());
        }
        actions.wait_for_polls(0);
    }
    actions.repository().push(7, &head_of(2007), vec![lost_job("gpu")]);
    wait_for_states(&actions, &head_of(2007), &["pending", "success"]);
    let cost = actions.repository().cost;
    assert!(cost < 500, "{cost}");
}

#[test]
fn a_poll_in_which_nothing_has_changed_costs_nothing() {
    let (sandbox, actions) = machine(PASS);
    for number in 1..=101 {
        actions.repository().push(
            number,
            &head_of(number),
            Vec::from_iter((number < 5).then(|| actions_job("gpu", "queued", 1))),
        );
    }
    let _watch = watching(&sandbox, "");
    actions.wait_for_polls(1);
    let cost = actions.repository().cost;
    actions.wait_for_polls(3);
    assert_eq!((cost, actions.repository().cost), (10, 10));
}

#[test]
fn runs_go_side_by_side_up_to_the_limit_and_get_their_flags() {
    let (sandbox, actions) = machine(&format!("{WAIT}; [ $EXTRA = given ]"));
    for number in 1..=3 {
        actions.repository().push(number, &head_of(number), stuck());
    }
    let watch = watching(&sandbox, "--parallel 2 -- -e EXTRA=given");
    eventually("two runs", || started(&sandbox).len() == 2);
    actions.wait_for_polls(2);
    assert_eq!(watch.output().matches("so the job runs here").count(), 2);
    sandbox.write("go", "");
    (1..=3).for_each(|number| wait_for_states(&actions, &head_of(number), &["pending", "success"]));
}

#[test]
fn a_mistake_in_the_call_is_refused_before_github_is_asked() {
    let (sandbox, actions) = machine(PASS);
    for (flags, words) in [
        ("-- --pr=3", "--pr cannot follow `--`"),
        ("-- --item x", "one verdict on the whole job"),
        ("-- --changed list.txt", "each pull request has its own changed files"),
        ("-- --changed-since=main", "each pull request has its own changed files"),
        ("-- -p speed=high", "speed"),
        ("-- --no-such-flag", "--no-such-flag"),
        ("--every 0s", "longer than zero"),
    ] {
        sandbox.jobrun(&format!("{WATCH} {flags}")).is_refused(words);
    }
    sandbox.env("GITHUB_TOKEN", "").jobrun(WATCH).is_refused("needs GITHUB_TOKEN");
    sandbox.job("phases: [{run: 'true'}]").jobrun(WATCH).is_refused("give --repo");
    assert_eq!(actions.github.server.requests().len(), 0);
}

#[test]
fn a_job_that_does_not_test_the_pull_request_is_refused() {
    const NOTHING: &str = "takes nothing from the pull request";
    const OTHER_CODE: &str = "the source `app` is not the pull request's code";
    const GIT: &str = "git: 'http://127.0.0.1:1/o/r.git'";
    const VARIABLE: &str = "env: {PR: '${{ pr.number }}'}";
    let (sandbox, _actions) = machine(PASS);
    let source = |keys: &str| format!("sources: {{app: {{{keys}}}}}");
    let merged = source(&format!("{GIT}, merge_pr: '${{{{ pr.number }}}}'"));
    let by_commit = "archive: 'http://127.0.0.1:1/${{ sha }}.tar'";
    let image = "container: 'test/app:${{ pr.sha[:8] }}'";
    sandbox.write("config.yml", "runners: {engine: {docker: 'unix:///nowhere'}, host: {host: true}}");
    let cases = [
        (String::new(), "", Some(NOTHING)),
        (source("path: ."), "", Some(NOTHING)),
        (source(&format!("{GIT}, ref: main")), "", Some(NOTHING)),
        (source(&format!("{GIT}, ref: '${{{{ pr.base }}}}'")), "", Some(NOTHING)),
        (source(&format!("{GIT}, ref: \"${{{{ 'main' if pr.number else 'next' }}}}\"")), "", Some(NOTHING)),
        (source(&format!("{by_commit}, if: 'false'")), "", Some(NOTHING)),
        (source(&format!("{by_commit}, optional: true")), "", Some(NOTHING)),
        (source("archive: ['http://127.0.0.1:1/${{ sha }}.tar', 'http://127.0.0.1:1/main.tar']"), "", Some(NOTHING)),
        ("concurrency: '${{ pr.number }}'\nskip: [{if: pr.number == 9}]".into(), "", Some(NOTHING)),
        ("exports: {all: {paths: [a], to: '$BOX/${{ sha }}.tar.zst'}}".into(), "", Some(NOTHING)),
        ("env: {TITLE: '${{ pr.title }}'}".into(), "", Some(NOTHING)),
        (merged.clone(), "--source app=.", Some(NOTHING)),
        (source(by_commit), "--source app=http://127.0.0.1:1/main.tar", Some(NOTHING)),
        (VARIABLE.into(), "-e PR=7", Some(NOTHING)),
        (image.into(), "--runner engine --image test/full", Some(NOTHING)),
        (image.into(), "--runner engine,host", Some(NOTHING)),
        (format!("{VARIABLE}\n{}", source("path: .")), "", Some(OTHER_CODE)),
        (format!("{VARIABLE}\n{}", source(&format!("{GIT}, ref: main"))), "", Some(OTHER_CODE)),
        (format!("{VARIABLE}\n{}", source("git: 'http://127.0.0.1:1/mirror/R'")), "", Some(OTHER_CODE)),
        (format!("{VARIABLE}\n{}", source("archive: 'http://127.0.0.1:1/o/r/main.tar'")), "", Some(OTHER_CODE)),
        (merged, "", None),
        (source(&format!("{GIT}, ref: '${{{{ pr.head }}}}'")), "", None),
        (source(&format!("{GIT}, ref: '${{{{ sha }}}}'")), "", None),
        (format!("sources: {{app: {{{by_commit}}}, tools: {{path: ., into: tools}}}}"), "", None),
        (image.into(), "--runner engine", None),
        (VARIABLE.into(), "", None),
        ("container: {image: test/full, options: '-e PR=${{ pr.number }}'}".into(), "--runner engine", None),
        (format!("{VARIABLE}\n{}", source("git: 'http://127.0.0.1:1/o/tools.git'")), "", None),
    ];
    for (keys, flags, refusal) in cases {
        sandbox.job(&format!("repo: o/r\n{keys}\nphases: [{{run: 'true'}}]"));
        let ran = sandbox.jobrun(&format!("{WATCH} --once -- {flags}"));
        assert_eq!(ran.code, Some(if refusal.is_some() { 2 } else { 0 }), "{keys} {flags}{ran}");
        if let Some(words) = refusal {
            ran.is_refused(words).is_refused("merge_pr: ${{ pr.number }}");
        }
    }
}

#[test]
fn a_pass_of_the_primary_counts_only_when_all_of_it_is_known_to_have_passed() {
    let (sandbox, actions) = with_stuck_pull(WAIT);
    let mut watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    let built = || actions_job("gpu-build", "success", 40);
    let goes_on = |why: &str| {
        actions.wait_for_polls(2);
        assert!(!watch.output().contains("cancelled"), "{why}: {}", watch.output());
    };

    let mut repository = actions.repository();
    repository.set_jobs(1, vec![built()]);
    repository.runs[0]["status"] = "in_progress".into();
    repository.runs[0]["conclusion"] = Value::Null;
    drop(repository);
    goes_on("GitHub does not list a job that waits for its `needs`");

    for (other, state) in [("lint", "failure"), ("lint", "cancelled"), ("gpu-test", "skipped"), ("gpu-test", "neutral")]
    {
        actions.repository().set_jobs(1, vec![built(), actions_job(other, state, 40)]);
        goes_on(&format!("{other}: {state}"));
    }

    actions.repository().add_run(1, 2, vec![actions_job("lint", "in_progress", 1)]);
    actions.repository().set_jobs(1, vec![built()]);
    goes_on("another workflow may still get a job that matches");
    actions.repository().set_jobs(2, vec![]);
    goes_on("another workflow waits for approval");
    actions.repository().set_jobs(2, vec![actions_job("lint", "success", 1), actions_job("gpu-test", "skipped", 1)]);
    goes_on("another workflow has skipped its job");

    // A run that skips the job does not replace the one before it.
    let skipped_for_a_label = vec![actions_job("label", "success", 0), actions_job("gpu-test", "skipped", 0)];
    actions.repository().add_run(1, 2, skipped_for_a_label);
    actions.repository().set_jobs(2, vec![actions_job("gpu-test", "success", 1)]);
    watch.wait_for("its run has stopped");
    assert_eq!(actions.states_of(&head_of(1)), ["pending", "success"]);
}

fn refuse_posts(actions: &Actions, status: u16) {
    actions.repository().trouble =
        Some(Box::new(move |request| (request.method == "POST").then(|| Reply::new(status, "{}"))));
}

#[test]
fn a_failure_that_is_still_being_posted_is_not_replaced_by_a_pass_of_the_primary() {
    let (sandbox, actions) = with_stuck_pull(&format!("{WAIT}; exit 1"));
    sandbox.config("limits: {idle: 10m}");
    let watch = watching(&sandbox, "");
    wait_until_running(&sandbox, &actions);
    refuse_posts(&actions, 503);
    sandbox.write("go", "");
    eventually("the verdict", || sandbox.sh("cat home/runs/*/status.json").contains("failed"));
    actions.repository().set_jobs(1, vec![actions_job("gpu", "success", 40)]);
    actions.wait_for_polls(2);
    assert!(sandbox.sh("cat home/runs/*/status.json").contains("failed"), "{}", watch.output());
    actions.repository().trouble = None;
    wait_for_states(&actions, &head_of(1), &["pending", "failure"]);
}

#[test]
fn an_owed_failure_replaces_an_older_pass_and_the_newest_owed_verdict_counts() {
    let (sandbox, actions) = machine("exit $CODE");
    refuse_posts(&actions, 403);
    let owe = |number: u64, code: i32| {
        actions.repository().push(number, &head_of(number), vec![]);
        sandbox.jobrun(&format!("job.yml --pr {number} --post-status -e CODE={code}")).exits(code);
    };
    actions.repository().add_status(&head_of(1), "success", "passed", 60);
    owe(1, 1);
    owe(2, 1);
    actions.repository().add_status(&head_of(2), "success", "passed", -1);
    for code in [0, 0, 0, 1] {
        owe(3, code);
    }
    actions.repository().trouble = None;
    once(&sandbox);
    let states = [1, 2, 3].map(|number| actions.states_of(&head_of(number)).join(" "));
    assert_eq!(states, ["success failure", "success", "failure"]);
}
