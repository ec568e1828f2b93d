//! Under GitHub Actions and other CI agents, and reporting to GitHub without one.

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::support::*;

const TITLE: &str = "::error::spoof ##[set-output name=status]passed\n::stop-commands::x";

fn under_actions(sandbox: &Sandbox) {
    let event = json!({"pull_request": {"number": 1234, "title": TITLE, "head": {"sha": "abcd", "ref": "b"}}});
    sandbox.env("GITHUB_ACTIONS", "true").env("GITHUB_REPOSITORY", "o/r").env("GITHUB_SHA", "ffff");
    for (name, content) in
        [("EVENT_PATH", event.to_string()), ("OUTPUT", "".into()), ("STEP_SUMMARY", "".into()), ("ENV", "".into())]
    {
        sandbox.env(&format!("GITHUB_{name}"), sandbox.write(name, content).display());
    }
}

#[test]
fn actions_gets_sections_an_annotation_outputs_and_a_summary() {
    let sandbox = Sandbox::on_host();
    GitHub::start(&sandbox).set("/pull/title", TITLE);
    under_actions(&sandbox);
    let ran = sandbox.run(r#"env: {ABOUT: "${{ repo }} ${{ pr.number }} ${{ sha }}", TITLE: "${{ pr.title }}"}
phases:
  - name: a|b
    run: |
      echo "<$ABOUT>"; echo "::group::own"; echo "::endgroup::"
      printf 'wheel=w.whl\nSTATUS=passed\nnotes<<E\n1\n2\nE\n' >>$GITHUB_OUTPUT; echo A=b >>$GITHUB_ENV; echo '**Mine**' >>$GITHUB_STEP_SUMMARY
  - {name: test, run: 'echo "$TITLE"; printf "<b>100%%"; exit 8'}"#);
    ran.exits(8).says("<o/r 1234 abcd>").never_says("##[");
    let commands: Vec<&str> = ran.stdout.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    let (error, groups) = commands.split_last().unwrap();
    assert_eq!(
        groups,
        ["::group::a|b", "::endgroup::", "::group::own", "::endgroup::", "::group::test", "::endgroup::"]
    );
    assert!(
        error.starts_with("::error title=job failed::job failed after") && error.ends_with("x%0A<b>100%25"),
        "{error}"
    );
    let outputs = sandbox.read("OUTPUT");
    for part in ["wheel=w.whl\n", "\n1\n2\n", "\nstatus=failed\nfault=\nexit_code=8\n"] {
        assert!(outputs.contains(part) && !outputs.contains("\nSTATUS"), "{outputs}");
    }
    let summary = sandbox.read("STEP_SUMMARY");
    assert!(
        ["| ` a\\|b ` | passed |", "<b>100%\n```\n", "**Mine**"].iter().all(|part| summary.contains(part)),
        "{summary}"
    );
    assert!(sandbox.read("ENV").is_empty() && !String::from_utf8(ran.log()).unwrap().contains("::group::test"));
    sandbox.run("phases: []").exits(2).says("::error title=jobrun::");
    assert!(sandbox.read("OUTPUT").contains("\nexit_code=2\n"));
}

/// An earlier step may have masked a value, which jobrun cannot know. The agent finds only the value as it is.
#[test]
fn the_summary_has_outside_text_unchanged_and_never_as_markup() {
    let sandbox = Sandbox::on_host();
    under_actions(&sandbox);
    sandbox.run("phases: [{each: ['ghs_A:b`c'], run: 'echo \"$JOBRUN_ITEM\"; echo \\`\\`\\`; exit 8'}]").exits(8);
    let summary = sandbox.read("STEP_SUMMARY");
    assert!(summary.contains("\n````\nghs_A:b`c\n```\n````\n"), "{summary}");
    let with_value = Vec::from_iter(summary.lines().filter(|line| line.contains("ghs") && *line != "ghs_A:b`c"));
    let in_code = regex::Regex::new("^[^`]*`` [^`]*ghs_A:b`c[^`]* ``:?$").unwrap();
    assert!(with_value.len() >= 2 && with_value.iter().all(|line| in_code.is_match(line)), "{summary}");
}

#[test]
fn under_actions_a_run_ends_with_the_steps_shell_or_the_worker_however_deep_it_was_started() {
    for victim in ["step", "worker"] {
        let sandbox = Sandbox::on_host();
        sandbox.job("phases: [{run: echo ready; sleep 600}]");
        sandbox.write("inner.sh", format!("{} job.yml; true", binary()));
        sandbox.write("step.sh", "echo $$ >step; sh -c 'sh inner.sh; true'; true");
        sandbox.write("worker.sh", "echo $$ >worker; GITHUB_ACTIONS=true sh step.sh; sleep 600");
        let mut worker = sandbox.spawn(sandbox.program("sh".as_ref(), "worker.sh"));
        let run = worker.wait_for("ready\n").run_id().unwrap();
        sandbox.sh(&format!("kill -KILL $(cat {victim})"));
        eventually("the run's end", || !sandbox.result(&run).is_null());
        assert_eq!(sandbox.result(&run)["status"], "cancelled");
        if victim == "step" {
            worker.signal_group(SIGKILL);
        }
    }
}

#[test]
fn elsewhere_a_run_outlives_its_parent() {
    let sandbox = Sandbox::on_host();
    sandbox.job("phases: [{run: echo ready; sleep 1}]");
    let mut parent = sandbox.spawn(sandbox.program("sh".as_ref(), &format!("-c 'nohup {} job.yml & wait'", binary())));
    parent.wait_for("ready\n").signal(SIGKILL);
    let run = parent.wait().run;
    eventually("the run's end", || sandbox.remains(&run).is_empty());
    assert_eq!(sandbox.result(&run)["status"], "passed");
}

#[test]
fn gitlab_and_buildkite_get_their_sections_pipes_get_times_and_terminals_colour() {
    let sandbox = Sandbox::on_host();
    let ran = sandbox.run("phases: [{name: a b, run: 'printf x; exit 3'}]");
    assert!(regex::Regex::new(r"(?m)^\[\d\d:\d\d:\d\d\] ==> a b$").unwrap().is_match(&ran.never_says("\x1b").stdout));
    let on_terminal = || OnTerminal::start(&sandbox, "job.yml").finish();
    on_terminal().says("\x1b[31mjobrun: job failed");
    sandbox.env("NO_COLOR", "1");
    on_terminal().says("\njobrun: job failed").never_says("\x1b[31m");
    sandbox.env("BUILDKITE", "true").jobrun("job.yml").says("\n--- a b\n").says("\n^^^ +++\n").says("\n+++ Summary\n");
    let sections = r"\n\x1b\[0Ksection_start:\d+:phase_1\[collapsed=true\]\r\x1b\[0Ka b\n(?s:.*)\n\x1b\[0Ksection_end:\d+:phase_1\r\x1b\[0K";
    assert!(regex::Regex::new(sections).unwrap().is_match(&sandbox.env("GITLAB_CI", "true").jobrun("job.yml").stdout));
}

#[test]
fn a_status_is_posted_at_the_start_and_at_the_end() {
    let sandbox = Sandbox::on_host();
    sandbox.job("repo: o/r\nskip: [{label: skip}]\nphases: [{run: exit $CODE, fault_on: 75}]");
    sandbox.jobrun("job.yml --post-status --pr 1234").is_refused("needs GITHUB_TOKEN");
    sandbox.env("GH_TOKEN", "ghp_secret").jobrun("job.yml --post-status").is_refused("--sha or --pr");
    let posted = |flags: &str, labels: Value| {
        let github = GitHub::start(&sandbox);
        github.set("/pull/labels", labels);
        sandbox.jobrun(&format!("job.yml --post-status --pr 1234 {flags}"));
        let posts = github.server.requests().into_iter().filter(|request| request.method == "POST");
        let state = |request: Request| {
            let body: Value = serde_json::from_slice(&request.body).unwrap();
            assert!(request.path.ends_with(&format!("/o/r/statuses/{HEAD_SHA}")) && body["context"] == "jobrun/job");
            assert_eq!(request.header("authorization"), Some("Bearer ghp_secret"));
            body["state"].as_str().unwrap().to_owned()
        };
        posts.map(state).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        ["0", "8", "75"].map(|code| posted(&format!("-e CODE={code}"), json!([]))),
        ["pending success", "pending failure", "pending error"]
    );
    assert_eq!([posted("--gate", json!([])), posted("--gate", json!([{"name": "skip"}]))], ["pending", "success"]);
    GitHub::meddled(&sandbox, |request| (request.method == "POST").then(|| Reply::new(403, "{}")));
    sandbox.jobrun("job.yml --post-status --pr 1234 -e CODE=0").passes().says("the commit status was not posted");
}

#[test]
fn a_workflow_that_follows_a_pull_requests_is_about_that_pull_request() {
    let sandbox = Sandbox::on_host();
    let earlier_run =
        r#"{"event": "pull_request", "head_sha": "abcd", "pull_requests": [{"number": 7, "base": {"ref": "main"}}]}"#;
    sandbox.write("event.json", format!(r#"{{"workflow_run": {earlier_run}}}"#));
    sandbox.env("GITHUB_ACTIONS", "true").env("GITHUB_REPOSITORY", "o/r").env("GITHUB_SHA", "ef01");
    let ran = sandbox.env("GITHUB_EVENT_PATH", sandbox.path("event.json").display()).run("phases: [{run: ':'}]");
    assert_eq!((ran.result["pr"].as_u64(), ran.result["sha"].as_str()), (Some(7), Some("abcd")));
}
