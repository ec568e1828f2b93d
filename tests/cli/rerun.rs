//! `jobrun rerun`, and the flags that leave items out.

use serde_json::json;

use crate::support::*;

/// An item fails while the sandbox has a file of its name.
const LIST: &str = "{name: test, each: [a, b, c], script: test.sh}";

fn project(more_keys: &str) -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.write("b", "");
    sandbox.write("test.sh", "echo \"ran $JOBRUN_ITEM $SHOWN.\"; [ ! -e $HOME/$JOBRUN_ITEM ]");
    sandbox.job(&format!("{more_keys}\nphases: [{LIST}]"));
    sandbox
}

#[test]
fn a_rerun_has_the_earlier_job_and_facts_and_is_green_only_when_all_have_passed() {
    let sandbox =
        project("params: {p: {env: P}}\nenv: {SHOWN: '${{ params.p }} ${{ sha }} ${{ pr.title }} ${{ changed[0] }}'}");
    let github = GitHub::start(&sandbox);
    github.set("/files", json!([{"filename": "old.c"}]));
    let first = sandbox.env("P", "1").jobrun("job.yml --repo o/r --pr 1234");
    first.exits(1).says(&format!("again: jobrun rerun {} --failed\n", first.run));

    github.set("/pull/head/sha", "ffff").set("/pull/title", "Other").set("/files", json!([{"filename": "new.c"}]));
    sandbox.env("P", "2").sh("rm job.yml test.sh");
    let second = sandbox.jobrun("rerun last --failed");
    second.exits(1).says(&format!("ran b 1 {HEAD_SHA} Mend a kernel old.c.")).never_says("ran a");
    sandbox.sh("rm b");
    let third = sandbox.jobrun("rerun last --failed");
    third.passes().says("3 of 3 items passed, 2 of them earlier").never_says("ran c");
    assert_eq!(third.result["rerun_of"], *second.run);
    assert_eq!(third.result["phases"][0]["items"][0]["reused"], *first.run);
    sandbox.jobrun(&format!("rerun {}", first.run)).passes().says("ran a").says("ran c");
}

#[test]
fn a_rerun_refuses_other_sources_and_skip_passed_then_leaves_nothing_out() {
    let sandbox =
        project("sources: {tree: {path: src}, packed: {file: data, into: data}, history: {git: repo, into: repo}}");
    let commit = "git add .; git commit -qm text";
    sandbox.sh(&format!("mkdir src repo; echo 1 | tee data src/f >repo/f; cd repo; git init -q; {commit}"));
    let first = sandbox.jobrun("job.yml").exits(1).run.clone();
    // The same files, written anew.
    sandbox.sh("rm -r home/cache; echo 1 | tee data >src/f");
    sandbox.jobrun("job.yml --skip-passed").exits(1).says("ran b").never_says("ran a");

    sandbox.sh(&format!("echo 2 | tee data src/f >repo/f; cd repo; {commit}"));
    let refused = sandbox.jobrun(&format!("rerun {first} --failed"));
    refused.ends("fault", 2, "this has changed: the source packed, the source tree").never_says("ran b");
    sandbox.jobrun("job.yml --skip-passed").exits(1).says("ran a");
    sandbox.write("test.sh", "echo now $JOBRUN_ITEM");
    sandbox.jobrun("job.yml --skip-passed").passes().says("now a");
}

#[test]
fn a_record_has_no_secret_and_a_rerun_needs_the_same_variables() {
    let sandbox = project("secrets: [KEY]\nparams: {token: {env: KEY}}");
    let first = sandbox
        .env("KEY", "secret-one")
        .env("SHOWN_NOT", "private-two")
        .jobrun("job.yml -e KEY=secret-one -e SHOWN_NOT -e SHOWN=x");
    first.exits(1);
    assert_eq!(sandbox.sh("grep -rlE 'secret-one|private-two' home || true"), "");
    let again = format!("rerun {} --failed", first.run);
    sandbox.env("KEY", "secret-renewed").jobrun(&again).exits(1).says("ran b x.");
    sandbox.env("SHOWN_NOT", "other").jobrun(&again).is_refused("this has changed: the variable SHOWN_NOT");

    let with_secret = sandbox.jobrun("job.yml --image secret-renewed");
    with_secret.exits(1).says("again: jobrun /");
    sandbox.jobrun("rerun last").is_refused("they held a secret").never_says("secret-renewed");
}

#[test]
fn a_run_of_some_items_posts_no_status_and_nor_does_its_rerun() {
    let sandbox = project("repo: o/r");
    let github = GitHub::start(&sandbox);
    sandbox.env("GITHUB_TOKEN", "a-token-for-tests");
    sandbox.jobrun("job.yml --item d").is_refused("`d` matches no item");
    sandbox.jobrun("job.yml --sha abcd --post-status --item '[ac]'").passes().says("ran c").never_says("ran b");
    sandbox.jobrun("rerun last --post-status").passes().says("no commit status is posted").never_says("ran b");
    assert!(github.server.requests().is_empty());
}

#[test]
fn a_rerun_of_some_items_is_partial_and_with_failed_leaves_out_those_that_passed() {
    let sandbox = project("repo: o/r");
    let github = GitHub::start(&sandbox);
    sandbox.env("GITHUB_TOKEN", "a-token-for-tests");
    let first = sandbox.jobrun("job.yml --sha abcd").exits(1).run.clone();
    let rerun = |flags: &str| sandbox.jobrun(&format!("rerun {first} {flags}"));
    rerun("--item d").is_refused("`d` matches no item");
    let passed = rerun("--item a --item c --post-status");
    passed.passes().says("ran a").says("ran c").never_says("ran b");
    assert!(passed.result["partial"] == true && github.server.requests().is_empty());
    rerun("--item '[ab]' --failed").exits(1).says("ran b").never_says("ran a").never_says("ran c");
    sandbox.jobrun("rerun last").exits(1).says("ran a").never_says("ran c");
    sandbox.jobrun("rerun last --item c").passes().says("ran c").never_says("ran a");
}

#[test]
fn a_job_with_the_name_of_a_command_needs_the_word_run() {
    let sandbox = Sandbox::on_host();
    sandbox.write("jobs/stats.yml", "phases: [{run: echo the job}]");
    sandbox.env("JOBRUN_JOBS", sandbox.path("jobs").display()).jobrun("stats").never_says("the job\n");
    sandbox.jobrun("run stats").passes().says("the job\n");
}

#[test]
fn nothing_is_reused_from_a_pull_request_whose_commit_is_not_known_or_whose_facts_have_changed() {
    let sandbox = project("repo: o/r\nenv: {SHOWN: '${{ pr.number }}'}");
    sandbox.jobrun("job.yml --pr 1234").exits(1);
    sandbox.jobrun("job.yml --pr 1234 --skip-passed").says("ran a");
    sandbox.jobrun("rerun last --failed").is_refused("not known without --sha");

    let sandbox = project("repo: o/r\nenv: {SHOWN: '${{ pr.labels | length }}'}");
    let github = GitHub::start(&sandbox);
    sandbox.jobrun("job.yml --pr 1234").exits(1);
    sandbox.jobrun("job.yml --pr 1234 --skip-passed").says("ran b").never_says("ran a");
    github.set("/pull/labels", json!([{"name": "strict"}]));
    sandbox.jobrun("job.yml --pr 1234 --skip-passed").says("ran a 1.");
}

#[test]
fn a_fault_before_any_phase_is_told_once_and_has_no_failed_items_to_repeat() {
    let sandbox = project("env: {TITLE: '${{ pr.title }}'}");
    let _github = GitHub::meddled(&sandbox, |_| Some(Reply::new(404, "{}")));
    let ran = sandbox.spawn_with_one_output(sandbox.command("job.yml --repo o/r --pr 1")).wait();
    assert_eq!(ran.exits(125).stdout.matches("jobrun: job fault").count(), 1, "{ran}");

    let ran = project("sources: {s: {file: absent}}").jobrun("job.yml");
    ran.exits(125).says(&format!("again: jobrun rerun {}\n", ran.run));
}
