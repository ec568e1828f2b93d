//! A commit gets a status or an export only from a run that has tested it.

use serde_json::Value;

use crate::support::*;

/// The repository `o/r`, whose file `f` said "old" and says "new" now. Gives the two commits.
fn two_commits(sandbox: &Sandbox) -> [String; 2] {
    sandbox.env("GITHUB_TOKEN", "a-token-for-tests");
    sandbox.sh(
        "git init -qb main o/r; cd o/r; for word in old new; do echo $word >f; git add f; git commit -qm $word; done",
    );
    ["main~", "main"].map(|name| sandbox.sh(&format!("git -C o/r rev-parse {name}")))
}

fn job(source: &str) -> String {
    format!(
        "repo: o/r\nsources: {{code: {source}}}\nphases: [{{run: 'echo \"<$(cat f)>\"'}}]
exports: {{build: {{paths: [f], to: '$BOX/builds/${{{{ sha }}}}.tar.zst'}}}}"
    )
}

fn last_state(github: &GitHub) -> Value {
    let posted = github.server.requests().into_iter().rfind(|request| request.method == "POST").unwrap();
    serde_json::from_slice::<Value>(&posted.body).unwrap()["state"].clone()
}

#[test]
fn a_branch_that_has_moved_on_is_tested_at_the_commit_that_was_named() {
    for source in ["{git: o/r, ref: main}", "{git: o/r, depth: 1}", "{git: mirror, ref: main}"] {
        let sandbox = Sandbox::on_host();
        let github = GitHub::start(&sandbox);
        let [old, new] = two_commits(&sandbox);
        sandbox.job(&job(source)).sh("cp -r o/r mirror");
        for (commit, word) in [(&new, "new"), (&old, "old"), (&new, "new")] {
            sandbox.jobrun(&format!("job.yml --sha {commit} --branch main --post-status")).passes();
            assert_eq!(sandbox.sh(&format!("tar -xOf builds/{commit}.tar.zst f")), word, "{source}");
            assert_eq!(last_state(&github), "success");
        }
    }
}

#[test]
fn a_source_that_has_other_code_gives_the_commit_nothing() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    let [old, new] = two_commits(&sandbox);
    sandbox.sh("git -C o/r tag v2; git init -qb main other; cd other; echo other >f; git add f; git commit -qm 1");
    for (source, flags, why) in [
        ("{git: o/r, ref: v2}", "", "has refs/tags/v2"),
        ("{git: o/r, ref: main}", "--pr 1234", "has refs/heads/main"),
        ("{git: o/r, ref: main}", "--branch feature", "has refs/heads/main"),
        ("{git: other}", "", "the job takes nothing from it"),
        ("{path: o/r}", "", &format!("is at {}", &new[..12])),
        ("{git: o/r, ref: '${{ sha }}'}", "--source code=o/r", &format!("is at {}", &new[..12])),
    ] {
        sandbox.job(&job(source));
        sandbox.jobrun(&format!("job.yml --sha {old} --post-status {flags}")).ends("fault", 2, why).never_says("<new>");
        assert_eq!(last_state(&github), "error");
        sandbox.jobrun(&format!("job.yml --sha {old} {flags}")).ends("fault", 2, "the export build needs the commit");
        assert!(!sandbox.path("builds").exists());
    }
    sandbox.job(&job("{git: o/r, ref: v2}")).jobrun(&format!("job.yml --sha {new} --post-status")).passes();
}

#[test]
fn a_checkout_must_be_clean_and_may_be_a_pull_requests_merge() {
    let sandbox = Sandbox::on_host();
    GitHub::start(&sandbox);
    let [_, new] = two_commits(&sandbox);
    sandbox.job(&job("{path: o/r}"));
    let run =
        |flags: &str| sandbox.jobrun(&format!("job.yml --sha {new} --post-status --result o/r/result.json {flags}"));
    run("").passes();
    sandbox.sh("cd o/r; touch f; echo built >.git/info/exclude; touch built");
    run("").passes();
    for (change, file) in [("echo fixed >f", "f"), ("rm f", "f"), ("touch forgotten", "forgotten")] {
        sandbox.sh(&format!("cd o/r; {change}"));
        run("").ends("fault", 2, &format!("has changes that are not committed, such as {file}"));
        sandbox.sh("cd o/r; git checkout -q f; rm -f forgotten");
    }
    sandbox.sh("rm -r builds; cd o/r; git checkout -q --detach main~; git merge -q --no-ff -m merge main");
    run("--pr 1234").passes();
    run("").ends("fault", 2, "is at");
}

#[test]
fn asking_about_a_checkout_runs_no_command_from_its_config() {
    let sandbox = Sandbox::on_host();
    let [_, new] = two_commits(&sandbox);
    sandbox.sh("cd o/r; echo 'f filter=own' >.git/info/attributes; touch -d yesterday f
        for key in core.fsmonitor filter.own.clean diff.external; do git config $key \"touch $PWD/../../ran; cat\"; done");
    sandbox.job(&job("{path: o/r}")).jobrun(&format!("job.yml --sha {new}")).passes();
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_job_that_fetches_a_pull_request_by_its_number_reports_only_while_the_head_stays() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.env("GITHUB_TOKEN", "a-token-for-tests").job(
        "repo: o/r\nenv: {PR: '${{ pr.number }}'}\nphases: [{run: 'echo fetching; until [ -e $BOX/go ]; do sleep 0.1; done'}]",
    );
    let mut started = sandbox.start("job.yml --pr 1234 --post-status");
    started.wait_for("fetching\n");
    github.set("/pull/head/sha", "ffff");
    sandbox.write("go", "");
    started.finish().ends("fault", 2, "is now at ffff");
    assert_eq!(last_state(&github), "error");
    sandbox.jobrun("job.yml --pr 1234 --post-status").passes();
    assert_eq!(last_state(&github), "success");
}

#[test]
fn the_runs_of_a_matrix_cannot_export_to_one_place() {
    let sandbox = Sandbox::on_host();
    let run = |to: &str| {
        sandbox.job(&format!(
            "params: {{v: {{default: a}}}}\nskip: [{{exists: '{to}'}}]\nphases: [{{run: touch f}}]
exports: {{e: {{paths: f, to: '{to}'}}}}"
        ));
        sandbox.jobrun("job.yml --matrix v=a,b")
    };
    run("$BOX/e.tar.zst").is_refused("job (v=a) and job (v=b) export to the same place");
    run("$BOX/${{ params.v }}.tar.zst").passes().never_says("skipped");
}

#[test]
fn other_code_is_noticed_beside_a_use_of_the_commit_and_under_another_name() {
    let sandbox = Sandbox::on_host();
    GitHub::start(&sandbox);
    let [old, _] = two_commits(&sandbox);
    sandbox.sh(&format!(
        "git -C o/r update-ref refs/pull/1234/head {old}; tar -cf {old}.tar -C o/r f; git clone -q --mirror o/r mirror
        git clone -q o/r fork; git -C fork remote set-url origin https://github.invalid/me/renamed
        git init -q tools; cd tools; touch t; git add t; git commit -qm 1; git remote add origin https://github.invalid/o/tools"
    ));
    let run = |sources: &str, env: &str| {
        sandbox.job(&format!("repo: o/r\nsources: {{{sources}}}\nenv: {{{env}}}\nphases: [{{run: ':'}}]"));
        sandbox.jobrun(&format!("job.yml --pr 1234 --sha {old} --post-status"))
    };
    let stamp = "STAMP: '${{ sha }}'";
    let pull_request = "a: {git: o/r, ref: refs/pull/1234/head}";
    for (sources, env, why) in [
        ("a: {archive: '${{ sha }}.tar', into: wheels}, b: {path: o/r}", "", "the source b is at"),
        (&format!("{pull_request}, b: {{git: o/r, ref: main}}"), "", "the source b has refs/heads/main"),
        ("a: {git: mirror, ref: main}", stamp, "the source a has refs/heads/main"),
        ("a: {path: fork}", stamp, "the source a is at"),
        ("a: {path: tools}", "", "the job takes nothing from it"),
    ] {
        run(sources, env).ends("fault", 2, why);
    }
    run("a: {archive: '${{ sha }}.tar'}, b: {path: o/r, into: base}", "").passes();
    run(&format!("{pull_request}, b: {{git: o/r, ref: main, into: base}}"), "").passes();
    run("a: {path: tools}", stamp).passes();
}

#[test]
fn a_checkout_in_which_git_overlooks_files_is_not_the_commit() {
    for change in ["git update-index --assume-unchanged f; echo fixed >f", "git sparse-checkout set --no-cone /none"] {
        let sandbox = Sandbox::on_host();
        let [_, new] = two_commits(&sandbox);
        sandbox.sh(&format!("cd o/r; {change}"));
        let ran = sandbox.job(&job("{path: o/r}")).jobrun(&format!("job.yml --sha {new}"));
        ran.ends("fault", 2, "f, which git is told to overlook");
    }
}

#[test]
fn a_pull_request_that_a_source_names_cannot_replace_a_branchs_export() {
    let sandbox = Sandbox::on_host();
    two_commits(&sandbox);
    sandbox.sh("git -C o/r update-ref refs/pull/7/head main~");
    sandbox.job(
        "params: {ref: {default: main}}\nsources: {code: {git: o/r, ref: '${{ params.ref }}'}}\nphases: [{run: ':'}]
exports: {e: {paths: f, to: $BOX/latest.tar.zst}}",
    );
    sandbox.jobrun("job.yml").passes();
    sandbox.jobrun("job.yml -p ref=refs/pull/7/head").exits(125);
    assert_eq!(sandbox.sh("tar -xOf latest.tar.zst f"), "new");
}

#[test]
fn a_skip_for_local_changes_needs_all_changes_of_that_commit() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    let [old, new] = two_commits(&sandbox);
    sandbox.job("repo: o/r\nskip: [{only_changed: '**/*.md'}]\nphases: [{run: exit 4}]");
    sandbox.sh("mkdir o/r/docs; touch o/r/docs/a.md");
    let run = |directory: &str, commit: &str, since: &str| {
        let job = sandbox.path("job.yml");
        let mut command =
            sandbox.command(&format!("{} --sha {commit} --changed-since {since} --post-status", job.display()));
        command.current_dir(sandbox.path(directory));
        sandbox.spawn(command).finish()
    };
    run("o/r", &new, "main").ends("skipped", 0, "only_changed");
    run("o/r", &old, "main").ends("fault", 2, "--changed-since looks at a checkout of");
    assert_eq!(last_state(&github), "error");
    run("o/r/docs", &new, &old).is_refused("files outside the current directory have changed");
    sandbox.sh("echo old >o/r/f");
    run("o/r", &new, &old).exits(4);
}

#[test]
fn a_pull_request_is_merged_into_its_own_base() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    two_commits(&sandbox);
    let head = sandbox
        .sh("cd o/r; git branch develop main~; git checkout -q --detach develop; git commit -qm backport --allow-empty
        git update-ref refs/pull/1234/head HEAD; git rev-parse HEAD; git checkout -q main; cp -r . ../../mirror");
    github.set("/pull/head/sha", head.as_str());
    for source in
        ["{git: o/r, merge_pr: '${{ pr.number }}'}", "{git: mirror, merge_pr: '${{ pr.number if pr else none }}'}"]
    {
        sandbox
            .job(&job(source))
            .jobrun(&format!("job.yml --pr 1234 --sha {head} --post-status"))
            .passes()
            .says("<old>");
    }
}

#[test]
fn what_other_runs_have_put_into_a_checkout_is_no_change() {
    let sandbox = Sandbox::on_host();
    let [_, new] = two_commits(&sandbox);
    sandbox.job(
        "params: {v: {default: a}}\nsources: {code: {path: o/r}}\nphases: [{run: ':'}]\nartifacts: f
exports: {e: {paths: f, to: 'o/r/${{ sha }}-${{ params.v }}'}}",
    );
    sandbox.jobrun(&format!("job.yml --sha {new} --matrix v=a,b --artifacts o/r/out")).exits(0);
}
