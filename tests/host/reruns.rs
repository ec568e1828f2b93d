//! A rerun after its sources have moved, and in another home.

use crate::support::*;

/// The repository `git/app`. Its branch `main` has the file `base`, and its pull request 7 adds the file `change`.
const REPOSITORY: &str = "git init -qb main git/app; cd git/app; echo old >base; git add .; git commit -qm 1
git checkout -q --detach; echo old >change; git add .; git commit -qm 2; git update-ref refs/pull/7/head HEAD
git checkout -q main; git commit -qm 3 --allow-empty; git tag -am v1 v1";

const PUSH_TO_BOTH: &str = "cd git/app; git checkout -q refs/pull/7/head; echo new >change; git commit -qam 4
git update-ref refs/pull/7/head HEAD; git checkout -q main; echo new >base; git commit -qam 5; git tag -fam v1 v1";

fn with_repository() -> (Sandbox, GitServer) {
    let sandbox = Sandbox::on_host();
    let server = GitServer::start(&sandbox);
    sandbox.sh(REPOSITORY);
    (sandbox, server)
}

/// Its phase shows the files, the branch and the refs of the checkout.
fn job(server: &GitServer, keys: &str) -> String {
    let refs = "git for-each-ref --format='%(refname) %(subject)' refs/remotes refs/pull";
    format!(
        "sources:\n  code: {{git: '{}app', {keys}}}
phases:\n  - run: echo \"<\"$(cat *; git branch --show-current; {refs})\">\"",
        server.url
    )
}

fn seen(ran: &Ran) -> String {
    ran.passes().stdout.lines().find(|line| line.starts_with('<') && line.ends_with('>')).unwrap().to_owned()
}

/// Another home, which has only this run's record.
fn elsewhere(ran: &Ran) -> Sandbox {
    let other = Sandbox::on_host();
    other.sh(&format!("mkdir -p home/runs; cp -r {} home/runs", ran.record.display()));
    other
}

#[test]
fn a_rerun_has_the_recorded_commits_after_the_refs_have_moved() {
    for keys in ["ref: main, merge_pr: 7", "", "ref: main, depth: 1", "ref: refs/pull/7/head", "ref: v1"] {
        let (sandbox, server) = with_repository();
        sandbox.run(&job(&server, keys)).passes();
        let first = sandbox.jobrun("job.yml");
        first.says("from the cache");
        sandbox.jobrun("rerun last").passes().says("from the cache").never_says("moved on");

        sandbox.sh(PUSH_TO_BOTH);
        assert!(seen(&sandbox.jobrun("job.yml")).contains("new"), "{keys}");
        let other = elsewhere(&first);
        for (home, run) in [(&sandbox, &*first.run), (&sandbox, "last"), (&other, &first.run)] {
            let again = home.jobrun(&format!("rerun {run}"));
            assert_eq!(seen(again.says("source code: it has moved on")), seen(&first), "{keys}");
        }
        assert!(seen(&sandbox.jobrun("job.yml")).contains("new"), "{keys}");
    }
}

#[test]
fn a_server_that_gives_no_commit_by_its_hash_serves_a_rerun_from_its_history() {
    let (sandbox, server) = with_repository();
    let first = sandbox.run(&job(&server, "ref: main, merge_pr: 7"));
    sandbox.sh(PUSH_TO_BOTH);
    let other = elsewhere(&first);
    other.env("GIT_CONFIG_PARAMETERS", "'protocol.version=0'");
    assert_eq!(seen(&other.jobrun("rerun last")), seen(&first));
}

#[test]
fn a_rerun_needs_the_commits_but_not_their_refs_and_names_one_that_is_gone() {
    let (sandbox, server) = with_repository();
    let head = sandbox.sh("git -C git/app rev-parse refs/pull/7/head");
    let first = sandbox.run(&job(&server, "ref: main, merge_pr: 7"));
    sandbox.sh("cd git/app; git branch kept refs/pull/7/head; git update-ref -d refs/pull/7/head; git branch -m trunk");
    assert_eq!(seen(&elsewhere(&first).jobrun("rerun last")), seen(&first));

    sandbox.sh("cd git/app; git branch -D kept; git reflog expire --expire=now --all; git gc -q --prune=now");
    elsewhere(&first).jobrun("rerun last").ends("fault", 2, &format!("had the commit {head} of refs/pull/7/head"));
    assert_eq!(seen(&sandbox.jobrun("rerun last")), seen(&first));
}

#[test]
fn a_record_with_wrong_commits_is_refused() {
    let (sandbox, server) = with_repository();
    let [base, head] = ["main", "refs/pull/7/head"].map(|name| sandbox.sh(&format!("git -C git/app rev-parse {name}")));
    sandbox.job(&job(&server, "merge_pr: '${{ pr.number }}'"));
    let first = sandbox.jobrun(&format!("job.yml --repo o/r --pr 7 --branch main --sha {head}"));
    let file = first.passes().record.join("request.json");
    let written = std::fs::read_to_string(&file).unwrap();
    let rerun_with = |key: &str, old: &str, new: &str| {
        std::fs::write(&file, written.replace(&format!(r#""{key}": "{old}""#), &format!(r#""{key}": "{new}""#)))
            .unwrap();
        sandbox.jobrun(&format!("rerun {}", first.run))
    };
    for hash in ["--all", "main", &base[..12]] {
        rerun_with("hash", &base, hash).is_refused("is not the whole hash of a commit");
    }
    for name in ["--all", "HEAD", "refs/heads/a:b", "refs/../config", "refs/heads/*"] {
        rerun_with("ref", "refs/heads/main", name).is_refused("is not the full name of a ref");
    }
    rerun_with("hash", &head, &base).ends("fault", 2, &format!("this run reports on {head}"));
}

#[test]
fn a_rerun_of_outdated_commits_replaces_no_newer_export_and_says_nothing_of_the_branch() {
    let (sandbox, server) = with_repository();
    sandbox.job(&format!(
        "sources: {{code: {{git: '{}app', ref: main}}}}\nphases: [{{each: [a, b], run: 'grep -q new base || [ ! -e $BOX/old-fails ]; [ ! -e $BOX/$JOBRUN_ITEM ]'}}]
exports: {{latest: {{paths: base, to: $BOX/latest.tar.zst}}}}",
        server.url
    ));
    let old = sandbox.jobrun("job.yml --branch main").passes().run.clone();
    sandbox.sh(PUSH_TO_BOTH);
    sandbox.jobrun("job.yml --branch main").passes();
    sandbox.jobrun(&format!("rerun {old}")).passes().says("the export latest is not made");
    assert_eq!(sandbox.sh("tar -xOf latest.tar.zst base"), "new");

    sandbox.write("old-fails", "");
    sandbox.jobrun(&format!("rerun {old}")).exits(1);
    sandbox.sh("touch a; cd git/app; echo newer >base; git commit -qam 6");
    assert_eq!(sandbox.jobrun("job.yml --branch main").exits(1).of_items(0, "label")[0], "new");
}

#[test]
fn a_rerun_on_the_recorded_base_still_speaks_for_its_commit() {
    let (sandbox, server) = with_repository();
    let github = GitHub::start(&sandbox);
    let head = sandbox.sh("git -C git/app rev-parse refs/pull/7/head");
    let exports = "exports: {own: {paths: base, to: '$BOX/${{ sha }}.tar.zst'}}";
    sandbox.env("GITHUB_TOKEN", "a-token-for-tests");
    sandbox.job(&format!("{}\n{exports}", job(&server, "merge_pr: '${{ pr.number }}'")));
    sandbox.jobrun(&format!("job.yml --repo o/r --pr 7 --branch main --sha {head}")).passes();
    sandbox.sh(&format!("rm {head}.tar.zst; {PUSH_TO_BOTH}"));
    sandbox.jobrun("rerun last --post-status").passes();
    let posted = github.server.requests().pop().unwrap();
    assert!(posted.path.ends_with(&head) && String::from_utf8_lossy(&posted.body).contains("success"));
    assert_eq!(sandbox.sh(&format!("tar -xOf {head}.tar.zst base")), "old");
}

#[test]
fn a_rerun_needs_neither_the_directory_nor_the_config_nor_the_runner_of_its_record() {
    let sandbox = Sandbox::on_host();
    sandbox.write("own.yml", "runners: {far: {host: true}}");
    sandbox.write("code/f", "as it was\n");
    sandbox.write("test.sh", "cat f");
    let first =
        sandbox.job("sources: {code: {path: code}}\nphases: [{script: test.sh}]").jobrun("job.yml --config own.yml");
    let other = elsewhere(first.passes());
    drop(sandbox);
    other.write("code/f", "changed\n");
    other.jobrun("rerun last").ends("fault", 2, "this has changed: the source code");
    other.write("code/f", "as it was\n");
    assert_eq!(other.jobrun("rerun last").passes().says("as it was\n").result["runner"], "host");
}

/// An item fails if the file `broken` has its name.
const STOPPING_LIST: &str = "phases:
  - {name: list, run: 'cat $BOX/outputs >>$JOBRUN_OUTPUT'}
  - name: t
    each: ${{ phases.list.outputs.all | split }}
    if: item != phases.list.outputs.but
    max_failures: 1
    run: 'echo ran $JOBRUN_ITEM.; ! grep -q $JOBRUN_ITEM $BOX/broken'";

fn run_with_broken(sandbox: &Sandbox, broken: &str, line: &str) -> Ran {
    sandbox.write("broken", broken);
    sandbox.jobrun(line)
}

#[test]
fn a_rerun_does_not_pass_without_an_item_that_a_stop_has_left_out() {
    let sandbox = Sandbox::on_host();
    sandbox.job(STOPPING_LIST).write("outputs", "all=a b c\nbut=x\n");
    let first = run_with_broken(&sandbox, "b", "job.yml --sha abcd").exits(1).run.clone();
    let rerun = |outputs: &str| {
        sandbox.write("outputs", outputs);
        run_with_broken(&sandbox, "", &format!("rerun {first} --failed"))
    };
    for outputs in ["all=a b\nbut=x\n", "all=a b c\nbut=c\n"] {
        rerun(outputs).ends("fault", 2, "the item c of phase t did not finish there, and has not run now");
    }
    rerun("all=a b c\nbut=x\n").passes().says("ran c.");
}

#[test]
fn a_stop_undoes_the_earlier_passes_of_what_it_leaves_out() {
    let sandbox = Sandbox::on_host();
    sandbox.job(STOPPING_LIST).write("outputs", "all=a b c\nbut=x\n");
    run_with_broken(&sandbox, "", "job.yml --sha abcd").passes();
    run_with_broken(&sandbox, "b c", "job.yml --sha abcd").exits(1).never_says("ran c.");
    run_with_broken(&sandbox, "c", "job.yml --sha abcd --skip-passed").exits(1).never_says("ran a.").says("ran c.");
}
