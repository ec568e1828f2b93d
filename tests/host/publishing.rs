//! What `publish` writes, and what links to it.

use serde_json::{Value, json};

use crate::support::*;

const SHA: &str = "1111111111222222222233333333334444444444";
const ITEMS: &str = "repo: o/r\nenv: {SHA: '${{ sha }}'}\nphases:
  - {name: t, each: [a, b, c], run: 'echo output of $JOBRUN_ITEM; [ $JOBRUN_ITEM = a ] || [ -z \"$BAD\" ]'}";

fn with_github(sandbox: &Sandbox) -> Actions {
    sandbox.env("GITHUB_TOKEN", "ghp_0123456789abcdef");
    Actions::start(sandbox)
}

fn post(sandbox: &Sandbox, actions: &Actions, flags: &str) -> (Ran, Value) {
    let ran = sandbox.jobrun(&format!("job.yml --sha {SHA} --post-status {flags}"));
    let status = actions.repository().statuses.last().unwrap().clone();
    (ran, status)
}

#[test]
fn the_status_counts_the_failures_and_links_to_the_page() {
    let site = Site::start();
    let sandbox = site.machine();
    let actions = with_github(&sandbox);
    sandbox.job(&ITEMS.replace("-z \"$BAD\"", "! -e $BOX/bad"));
    let (ran, status) = post(&sandbox, &actions, "--branch main");
    assert_eq!(status["target_url"], site.link(&ran.passes().run));

    sandbox.write("bad", "");
    let (ran, status) = post(&sandbox, &actions, "--branch main --pr 1");
    let link = site.link(&ran.run);
    assert_eq!(status["description"], "failed: 2 items failed; first b (new)");
    assert_eq!((&status["target_url"], &ran.result["link"]), (&json!(link), &json!(link)));
    ran.exits(1).says(&format!("page: {link}\n")).says(&format!("again: jobrun rerun {link} --failed\n"));
    assert_eq!(site.sh(&format!("cd {}; echo *", ran.run)), "index.html log.txt result.json run.json");
    let published: Value = serde_json::from_str(&site.sh(&format!("cat {}/result.json", ran.run))).unwrap();
    for field in ["status", "phases", "link", "rerun_command", "command"] {
        assert_eq!(published[field], ran.result[field], "{field}");
    }
    assert!(site.sh(&format!("cat {}/log.txt", ran.run)).contains("output of c"));
}

#[test]
fn the_status_names_a_failure_that_counts_and_keeps_its_label() {
    let sandbox = Sandbox::on_host();
    let actions = with_github(&sandbox);
    let long = format!("{}::test_end", "deep/".repeat(40));
    sandbox.write("bad", "old\nexcused\n");
    sandbox.job(&format!(
        "repo: o/r\nenv: {{SHA: '${{{{ sha }}}}'}}\nphases:
  - {{each: [allowed], allow_failure: true, run: 'false'}}
  - {{each: [excused, old, '{long}'], quarantine: excused, run: '! grep -qxF $JOBRUN_ITEM $BOX/bad'}}"
    ));
    assert_eq!(post(&sandbox, &actions, "--branch main").1["description"], "failed: 1 item failed; old");
    sandbox.write("bad", format!("old\nexcused\n{long}\n"));
    let description = post(&sandbox, &actions, "--branch main --pr 1").1["description"].to_string();
    assert!(
        description.starts_with("\"failed: 2 items failed; first ...") && description.ends_with("::test_end (new)\""),
        "{description}"
    );

    let report =
        r#"<testsuite><testcase name="x"><failure/></testcase><testcase name="y"><error/></testcase></testsuite>"#;
    sandbox.write("report.xml", report);
    sandbox.job("repo: o/r\nenv: {SHA: '${{ sha }}'}\njunit: [r.xml]\nphases: [{name: t, run: 'cp $BOX/report.xml r.xml; false'}]");
    assert_eq!(post(&sandbox, &actions, "").1["description"], "failed: 2 tests failed; first x; phase t exited with 1");
}

#[test]
fn under_actions_the_summary_links_to_the_page_and_a_fault_keeps_the_workflows_link() {
    let site = Site::start();
    let sandbox = site.machine();
    let actions = with_github(&sandbox);
    sandbox.env("GITHUB_ACTIONS", true).env("GITHUB_STEP_SUMMARY", sandbox.path("summary").display());
    sandbox.env("GITHUB_SERVER_URL", "https://github.invalid").env("GITHUB_REPOSITORY", "o/r").env("GITHUB_RUN_ID", 4);
    sandbox.job("env: {SHA: '${{ sha }}'}\nphases: [{run: 'exit $CODE', fault_on: [99]}]");
    let (ran, status) = post(&sandbox, &actions, "-e CODE=1");
    let link = site.link(&ran.run);
    assert_eq!(status["target_url"], link);
    let summary = sandbox.read("summary");
    assert!(
        summary.contains(&format!("](<{link}>)")) && summary.contains(&format!("jobrun rerun {link}")),
        "{summary}"
    );
    assert_eq!(post(&sandbox, &actions, "-e CODE=99").1["target_url"], "https://github.invalid/o/r/actions/runs/4");
}

#[test]
fn a_store_that_is_down_is_a_warning_and_leaves_no_link() {
    let sandbox = Sandbox::on_host();
    let actions = with_github(&sandbox);
    sandbox.job(ITEMS).env("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    for to in ["not-mounted", "s3://ci/runs"] {
        sandbox.config(&format!("limits: {{idle: 1s}}\npublish: {{to: '{to}', url: 'http://127.0.0.1:1/'}}"));
        for (flags, code, state) in [("", 0, "success"), ("-e BAD=1", 1, "failure")] {
            let (ran, status) = post(&sandbox, &actions, &format!("--branch main --pr 1 {flags}"));
            ran.exits(code).says("warning: the run was not published to ").never_says("index.html");
            assert_eq!(
                (&status["state"], &status["target_url"], &ran.result["link"]),
                (&json!(state), &Value::Null, &Value::Null)
            );
            assert_eq!(ran.result["rerun_command"], format!("jobrun rerun {} --failed --post-status", ran.run));
        }
    }
    assert!(!sandbox.path("not-mounted").exists());
}

#[test]
fn a_run_that_is_killed_while_it_publishes_owes_its_verdict() {
    let sandbox = Sandbox::on_host();
    let _actions = with_github(&sandbox);
    let store = Server::start(|_| Reply::new(503, ""));
    sandbox
        .job(ITEMS)
        .env("AWS_ENDPOINT_URL", &store.url)
        .config("publish: {to: 's3://ci', url: 'http://127.0.0.1:1'}");
    let started = sandbox.start(&format!("job.yml --sha {SHA} --post-status -e BAD=1"));
    eventually("the upload", || !store.requests().is_empty());
    started.signal(nix::sys::signal::Signal::SIGKILL);
    let ran = started.wait();
    let owed: Value = serde_json::from_slice(&std::fs::read(ran.record.join("status.json")).unwrap()).unwrap();
    assert_eq!((&owed["status"], &owed["link"]), (&json!("failed"), &Value::Null));
}

#[test]
fn no_secret_or_artifact_is_published_even_if_the_secret_is_declared_late() {
    let site = Site::start();
    let sandbox = site.machine();
    sandbox.env("TOKEN", "first-s3cr3t-value").write("late", "later-h1dd3n-value");
    sandbox.job(
        r#"secrets: [TOKEN]
artifacts: [kept.txt]
junit: [r.xml]
phases:
  - name: first
    run: 'echo "L=$(cat $BOX/late)" | tee -a $JOBRUN_OUTPUT $JOBRUN_SUMMARY; echo $TOKEN; printf %s%s an- artifact >kept.txt'
  - each: ["${{ phases.first.outputs.L }}", other]
    run: |
      late=$(cat $BOX/late)
      echo "<testsuite><testcase name='ok $late'/><testcase name='$late'><failure message='$late'/></testcase></testsuite>" >r.xml
      echo "error: $late $TOKEN"; false
  - {when: always, run: 'echo ::add-mask::$(cat $BOX/late)'}"#,
    );
    let ran = sandbox.jobrun("job.yml --branch main");
    assert_eq!((&ran.exits(1).result["artifacts"][0], &ran.result["tests"]["failed"]), (&json!("kept.txt"), &json!(1)));
    assert!(site.sh("cat */log.txt").contains("L=***"));
    assert_eq!(site.sh("grep -rlE 's3cr3t|h1dd3n|an-artifact' . || true"), "");
}

#[test]
fn a_late_secret_is_not_published_in_part_where_a_line_was_cut() {
    let site = Site::start();
    let sandbox = site.machine();
    sandbox.write("late", "correct-horse-battery-staple");
    sandbox.job(
        "phases:
  - run: printf '%0220d %s' 0 $(cat $BOX/late); false
  - {when: always, run: 'echo ::add-mask::$(cat $BOX/late)'}",
    );
    sandbox.jobrun("job.yml").exits(1);
    assert_eq!(site.sh("grep -rl correct-horse . || true"), "");
    assert!(site.sh("cat */result.json").contains("000 ***..."));
}

#[test]
fn a_login_in_the_jobs_text_is_not_published() {
    let site = Site::start();
    let run = |url: &str| site.machine().run(&format!("env: {{U: '{url}'}}\nphases: [{{run: 'echo $U; false'}}]"));
    for url in [
        "http://me:hunter2@127.0.0.1/x",
        "http://me:hunter2$x@127.0.0.1/x",
        "http://127.0.0.1/x?a=b&X-Amz-Signature=hunter2hunter2hunter2",
    ] {
        assert_eq!(run(url).exits(1).result["rerun_command"], Value::Null);
    }
    assert_eq!(site.sh("grep -rl hunter2 . || true"), "");
    for login in ["me:$TOKEN", "${SOME_LONG_TOKEN:-}", "postgres:postgres"] {
        let ran = run(&format!("http://{login}@127.0.0.1/x?token=$TOKEN"));
        assert_ne!(ran.exits(1).result["rerun_command"], Value::Null);
    }
}

#[test]
fn a_long_log_is_published_whole_in_pieces_that_end_with_a_line() {
    let site = Site::start();
    let sandbox = site.machine();
    let ran = sandbox.run("phases: [{each: [a], run: 'seq -f %0999.0f 20000; echo the $((1+1))nd piece; false'}]");
    let run = &ran.exits(1).run;
    assert_eq!(site.sh(&format!("cd {run}; echo log*; tail -c1 log.txt | wc -l")), "log.2.txt log.txt\n1");
    let published =
        ["log.txt", "log.2.txt"].map(|name| std::fs::read(site.directory.path().join(run).join(name)).unwrap());
    assert!(ran.log().starts_with(&published.concat()));
    assert_eq!(site.sh(&format!("cd {run}; grep -l 'the 2nd piece' log* index.html")), "log.2.txt\nindex.html");
    assert!(site.sh(&format!("grep -o 'href=\"log[^\"]*' {run}/index.html")).contains("log.2.txt"));
}

#[test]
fn only_a_run_that_has_tested_something_is_published_and_only_if_the_config_says_so() {
    let site = Site::start();
    let sandbox = site.machine();
    sandbox.run("skip: [{if: 'true'}]\nphases: [{run: 'true'}]").ends("skipped", 0, "");
    sandbox.job("phases: [{run: 'true'}]").jobrun("job.yml --gate").exits(0);
    assert_eq!(sandbox.config("").jobrun("job.yml").passes().result["link"], Value::Null);
    assert_eq!(site.sh("ls"), "");
    // A directory needs no web server.
    let ran = sandbox.config(&format!("publish: {{to: '{}'}}", site.directory.path().display())).jobrun("job.yml");
    assert_eq!((&ran.result["link"], site.sh("ls")), (&Value::Null, ran.run.clone()));
}

#[test]
fn a_config_that_cannot_work_is_refused() {
    let sandbox = Sandbox::on_host();
    for (keys, words) in [
        ("url: 'https://a/'", "`to`"),
        ("to: 'https://a/'", "a web address belongs in `url`"),
        ("to: 's3://ci/../a'", "s3://BUCKET/PATH"),
        ("to: a, url: 'ci.example.com'", "starts with http://"),
        ("to: a, url: 'https://me:hunter2@a/'", "can have no login"),
    ] {
        sandbox
            .config(&format!("publish: {{{keys}}}"))
            .run("phases: [{run: 'true'}]")
            .is_refused(words)
            .never_says("hunter2");
    }
}

#[test]
fn the_page_begins_with_the_failure_that_the_status_names() {
    let site = Site::start();
    let sandbox = site.machine();
    let actions = with_github(&sandbox);
    sandbox.job(&ITEMS.replace("-z \"$BAD\"", "$JOBRUN_ITEM = c -a ! -e $BOX/bad"));
    post(&sandbox, &actions, "--branch main").0.exits(1);
    sandbox.write("bad", "");
    let (ran, status) = post(&sandbox, &actions, "--branch main --pr 1");
    assert_eq!(status["description"], "failed: 2 items failed; first c (new)");
    assert_eq!(site.sh(&format!("grep -o '<h3>.' {}/index.html", ran.run)), "<h3>c\n<h3>b");
}

#[test]
fn published_runs_inside_a_checkout_are_neither_its_files_nor_changes() {
    let sandbox = Sandbox::on_host();
    let _actions = with_github(&sandbox);
    let sha =
        sandbox.sh("git init -q app; cd app; mkdir runs; touch f; git add f; git commit -qm 1; git rev-parse HEAD");
    sandbox
        .config("publish: {to: app/runs}")
        .job("repo: o/r\nsources: {s: {path: app}}\nphases: [{run: '[ ! -e runs ]'}]");
    sandbox.jobrun(&format!("job.yml --sha {sha} --post-status")).passes();
    sandbox.jobrun("rerun last --post-status").passes();
}

#[test]
fn doctor_finds_a_place_that_cannot_be_written_and_links_that_would_be_dead() {
    let site = Site::start();
    let sandbox = site.machine();
    let check = |config: &str| {
        let all = sandbox.config(config).jobrun("doctor --runner host --json").json();
        let found = all.as_array().unwrap().iter().find(|one| one["check"] == "publish").unwrap();
        format!("{} {}", found["status"].as_str().unwrap(), found["detail"])
    };
    assert!(check(&site.config()).starts_with("ok"));
    assert!(check("publish: {to: absent}").starts_with("warning \"cannot use"));
    let wrong = check(&site.config().replace("/runs/", "/other/"));
    assert!(wrong.starts_with("warning") && wrong.contains("does not show"), "{wrong}");
}
