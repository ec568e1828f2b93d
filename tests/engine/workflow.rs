//! The workflows in the manual, and the action, under actionlint and act.

use serde_json::json;

use crate::support::*;

/// A repository with the workflow, and the action beside it in place of a published one.
fn repository(sandbox: &Sandbox) {
    let manual = include_str!("../../docs/guides/agents.md");
    let workflow =
        manual.split("```yaml\n").find(|block| block.starts_with("# .github/")).unwrap().split("```").next().unwrap();
    sandbox.write("repo/.github/workflows/ixuca.yml", workflow);
    sandbox.sh(&format!(
        "cd repo; git init -q; mkdir -p jobrun/scripts; cp {0}/action.yml jobrun; cp {0}/scripts/action jobrun/scripts",
        env!("CARGO_MANIFEST_DIR")
    ));
    sandbox.sh("cd repo; actionlint -ignore 'label .* is unknown'");
    sandbox.sh("sed -i '/^ *container:/d' repo/.github/workflows/*");
    // The checkout is how act brings in a local action.
    sandbox.sh(r"cd repo; sed -i -E 's|^( +)steps:|&\n\1  - uses: actions/checkout@v4|; s|uses: [^ ]+/jobrun@.*|uses: ./jobrun|' .github/workflows/*");
    sandbox.sh("cd repo; actionlint -ignore 'label .* is unknown'; git add .; git commit -qm x");
}

/// For the workflows in `repo` and the event in `event.json`, with no network.
fn act_flags(github: &GitHub) -> String {
    format!(
        "-C repo -e ../event.json --pull=false --no-cache-server --cache-server-addr 127.0.0.1 \
         --artifact-server-addr 127.0.0.1 --container-daemon-socket - --action-offline-mode -s GITHUB_TOKEN=ghp_test \
         --env GITHUB_API_URL={}/api/v3 --env GITHUB_REPOSITORY=o/r",
        github.server.url
    )
}

#[test]
fn the_fallback_runs_after_a_fault_or_a_lost_runner_and_not_after_a_failure_or_a_skip() {
    let sandbox = Sandbox::on_host();
    repository(&sandbox);
    let github = GitHub::start(&sandbox);
    sandbox.write("event.json", json!({"pull_request": {"number": 1234, "head": {"sha": HEAD_SHA}}}).to_string());
    sandbox.env("JOBRUN_JOBS", sandbox.path("jobs").display()).env("ACT_DISABLE_VERSION_CHECK", 1);
    sandbox.write(
        "jobs/ixuca.yml",
        "container: test/full\nparams: {git_proxy: {default: ''}}\nskip: [{label: skip}]\nenv: {PR: '${{ pr.number }}', CODE: '${{ host_env.CODE }}'}
phases: [{run: 'echo \"<ran $PR>\"; exit $CODE', fault_on: 75}]",
    );
    let act = |primary: &str| {
        // A runner that is lost gives no outputs.
        let jobrun =
            format!("case $GITHUB_JOB in primary) {primary} ;; *) CODE=0 ;; esac\nCODE=$CODE exec {} \"$@\"", binary());
        sandbox.tool("jobrun", &jobrun);
        let hosts = ["ubuntu-latest", "iluvatar-gpu-2", "iluvatar-fallback"]
            .map(|label| format!("-P {label}=-self-hosted"))
            .join(" ");
        let line = format!("pull_request {hosts} --var JOBRUN_URL= --var JOBRUN_SHA256= {}", act_flags(&github));
        let ran = sandbox.spawn(sandbox.program("act".as_ref(), &line)).wait();
        ((ran.code, ran.stdout.matches("]   | <ran 1234>").count()), ran)
    };
    for (primary, expected) in [("CODE=0", (0, 1)), ("CODE=8", (1, 1)), ("CODE=75", (0, 2)), ("exit 137", (0, 1))] {
        let (seen, ran) = act(primary);
        assert_eq!(seen, (Some(expected.0), expected.1), "{primary}: {ran}");
    }
    github.set("/pull/labels", json!([{"name": "skip"}]));
    let (seen, ran) = act("CODE=8");
    assert_eq!(seen, (Some(0), 0), "{ran}");
}

/// Runs the workflow of an example for an event, with the job files in `repo`.
fn act_on_example(sandbox: &Sandbox, github: &GitHub, example: &str, event: &str) -> Ran {
    sandbox.sh(&format!(
        "cd repo; git init -qb main; install -D -t .github/workflows {}/examples/{example}/workflow.yml
        actionlint -ignore 'label .* is unknown'; git add .; git commit -qm x --allow-empty",
        env!("CARGO_MANIFEST_DIR")
    ));
    let pull_request = json!({"pull_request": {"number": 1234, "head": {"sha": HEAD_SHA}, "base": {"ref": "main"}}});
    let payload = if event == "push" { json!({"ref": "refs/heads/main"}) } else { pull_request };
    sandbox.write("event.json", payload.to_string());
    sandbox.env("ACT_DISABLE_VERSION_CHECK", 1).tool("jobrun", &format!("exec {} \"$@\"", binary()));
    let line = format!("{event} -P self-hosted=-self-hosted {}", act_flags(github));
    sandbox.spawn(sandbox.program("act".as_ref(), &line)).wait()
}

#[test]
fn the_examples_test_job_starts_only_after_a_build_that_has_passed() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.write("repo/test.yml", "container: test/full\nphases: [{run: echo '<tested>'}]");
    for code in [0, 1] {
        sandbox.write("repo/build.yml", format!("container: test/full\nphases: [{{run: exit {code}}}]"));
        let ran = act_on_example(&sandbox, &github, "build-and-test", "push");
        assert_eq!(ran.exits(code).stdout.contains("| <tested>"), code == 0, "{ran}");
    }
}

#[test]
fn the_examples_one_step_knows_main_from_a_pull_request() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.write("repo/job.yml", "container: test/full\nphases: [{run: ':'}]");
    for (event, number) in [("push", json!(null)), ("pull_request", json!(1234))] {
        act_on_example(&sandbox, &github, "pull-requests", event).exits(0);
        let listed = sandbox.jobrun("runs --json").json();
        let result = sandbox.result(listed[0]["run"].as_str().unwrap());
        assert_eq!((&result["pr"], &result["base"]), (&number, &json!("main")), "{result}");
    }
}

#[test]
fn the_example_that_reports_the_primary_posts_only_success_and_on_the_watchs_status() {
    let sandbox = Sandbox::new();
    let actions = Actions::start(&sandbox);
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fallback");
    sandbox.sh(&format!(
        "git init -q repo; cd repo; install -D -t .github/workflows {examples}/report-primary.yml
        actionlint; git add .; git commit -qm x"
    ));
    sandbox.env("ACT_DISABLE_VERSION_CHECK", 1);
    let watch = format!("watch {examples}/gpu.yml --check gpu-tests --dry-run");
    actions.repository().push(1, &head_of(1), vec![actions_job("gpu-tests", "queued", 40)]);
    for (conclusion, posted, would_run) in [("failure", 0, 1), ("success", 1, 0)] {
        let event = json!({"workflow_run": {"conclusion": conclusion, "head_sha": head_of(1)}});
        sandbox.write("event.json", event.to_string());
        let line = format!("workflow_run -P ubuntu-latest=-self-hosted {}", act_flags(&actions.github));
        sandbox.spawn(sandbox.program("act".as_ref(), &line)).wait().exits(0);
        assert_eq!(actions.states_of(&head_of(1)), ["success"].repeat(posted));
        assert_eq!(sandbox.jobrun(&watch).exits(0).stdout.lines().count(), would_run);
    }
}

#[test]
fn the_action_runs_an_archive_only_if_its_checksum_is_right() {
    let sandbox = Sandbox::new();
    sandbox.tool("jobrun", "echo the installed one");
    sandbox.write("release/jobrun", "#!/bin/sh\necho from the archive: $*\n");
    let sha256 =
        sandbox.sh("chmod +x release/jobrun; tar -czf release.tar.gz release; sha256sum <release.tar.gz | head -c 64");
    let archive = std::fs::read(sandbox.path("release.tar.gz")).unwrap();
    let server = Server::start(move |request| match request.path.as_str() {
        "/jobrun.tar.gz" => Reply::new(200, archive.clone()),
        _ => Reply::new(404, ""),
    });
    sandbox
        .env("RUNNER_TEMP", sandbox.root().display())
        .env("JOBRUN_INPUT_JOB", "demo")
        .env("JOBRUN_INPUT_ARGS", "--gate");
    let action = |file: &str, sha256: &str| {
        sandbox.env("JOBRUN_INPUT_URL", format!("{}/{file}", server.url)).env("JOBRUN_INPUT_SHA256", sha256);
        sandbox.spawn(sandbox.program(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/action").as_ref(), "")).wait()
    };
    action("jobrun.tar.gz", &sha256.to_uppercase()).exits(0).says("from the archive: run demo --gate");
    for (file, sha256, message) in [
        ("jobrun.tar.gz", "0".repeat(64).as_str(), "but the input sha256 is 000"),
        ("jobrun.tar.gz", "", "needs the input sha256"),
        ("absent", &sha256, "cannot download"),
    ] {
        let ran = action(file, sha256);
        assert!(ran.exits(125).stderr.contains(message) && ran.stdout.is_empty(), "{ran}");
    }
}
