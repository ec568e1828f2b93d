//! What can go wrong with a `git` source.

use crate::support::*;

#[test]
fn a_server_that_wants_a_login_is_asked_once_and_the_cure_is_named() {
    let sandbox = Sandbox::on_host();
    let server = Server::start(|_| Reply::new(401, "").header("www-authenticate", "Basic realm=git"));
    let job = |url: &str| format!("sources: {{s: {{git: '{url}/r'}}}}\nphases: [{{run: 'true'}}]");
    sandbox.run(&job(&server.url)).faults("source", "the server wants a login; give git a credential helper");
    assert_eq!(server.requests().len(), 1);
    let with_login = server.url.replace("://", "://me:hunter2@");
    sandbox.run(&job(&with_login)).faults("source", "refuses access").never_says("again in").never_says("hunter2");
}

/// Pull request 7 of `git/app`, whose file `f` said "old" before a force push and says "new" now. Gives the old commit.
fn force_pushed(sandbox: &Sandbox) -> String {
    sandbox.sh("git init -qb main git/app; cd git/app; git commit -qm base --allow-empty
        for word in old new; do git checkout -q --detach main; echo $word >f; git add f; git commit -qm $word; git branch $word; done
        git update-ref refs/pull/7/head new; git checkout -q --detach main; git merge -q --no-ff -m merge new
        git update-ref refs/pull/7/merge HEAD; git checkout -q main; git rev-parse old")
}

fn test_commit(sandbox: &Sandbox, keys: &str, sha: &str) -> Ran {
    sandbox.job(&format!("sources: {{s: {{git: git/app, {keys}}}}}\nphases: [{{run: 'echo \"<$(cat f)>\"'}}]"));
    sandbox.jobrun(&format!("job.yml --repo o/r --pr 7 --branch main --sha {sha}"))
}

#[test]
fn the_commit_that_a_run_reports_on_is_the_one_that_it_tests() {
    let sandbox = Sandbox::on_host();
    let old = force_pushed(&sandbox);
    let new = sandbox.sh("git -C git/app rev-parse new");
    for keys in ["merge_pr: '${{ pr.number }}'", "ref: 'refs/pull/${{ pr.number }}/head'"] {
        test_commit(&sandbox, keys, &new).passes().says("<new>");
        test_commit(&sandbox, keys, &old).passes().says("<old>");
    }
}

#[test]
fn a_commit_that_cannot_be_had_is_not_replaced_by_the_head() {
    let sandbox = Sandbox::on_host();
    let old = force_pushed(&sandbox);
    let merged_by_github = "ref: 'refs/pull/${{ pr.number }}/merge', depth: 1";
    test_commit(&sandbox, merged_by_github, &sandbox.sh("git -C git/app rev-parse new")).passes().says("<new>");
    test_commit(&sandbox, merged_by_github, &old).faults("source", "no longer at");
    test_commit(&sandbox, "merge_pr: '${{ pr.number }}'", &old[..8]).faults("source", "only a whole hash");
    test_commit(&sandbox, "merge_pr: '${{ pr.number }}'", HEAD_SHA).faults("source", "does not give that commit");
}

#[test]
fn a_cancel_during_a_fetch_keeps_the_mirror() {
    let sandbox = Sandbox::on_host();
    let mirrors = || sandbox.sh("grep -ls 'a mirror' home/cache/sources-v1/*/entry.json || true");
    sandbox.sh("git init -qb main app; git -C app commit -qm 1 --allow-empty");
    sandbox.run("sources: {s: {git: app}}\nphases: [{run: git log --format=\"<%s>\"}]").passes();
    let mirror = mirrors();
    sandbox.sh("git -C app commit -qm 2 --allow-empty");
    let hang = "touch refs/heads/main.lock $HOME/fetching; exec sleep 600";
    sandbox.tool("git", &format!("[ \"$1 $3\" != 'fetch --prune' ] || {{ {hang}; }}; exec /usr/bin/git \"$@\""));
    let started = sandbox.start("job.yml");
    eventually("the fetch", || sandbox.path("fetching").exists());
    started.signal(nix::sys::signal::SIGTERM);
    started.finish().exits(130);

    sandbox.sh("rm bin/git");
    sandbox.jobrun("job.yml").passes().says("<2>");
    assert_eq!((mirrors(), mirror.lines().count()), (mirror.clone(), 1));
}

#[test]
fn a_directory_whose_repository_is_elsewhere_is_warned_of() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("git init -q app; git -C app commit -qm 1 --allow-empty; git -C app worktree add -q ../linked");
    sandbox
        .run("sources: {s: {path: linked}}\nphases: [{run: 'true'}]")
        .says("warning: source s: it is a linked worktree");
    sandbox.run("sources: {s: {path: app}}\nphases: [{run: 'true'}]").passes().never_says("warning");
}

#[test]
fn a_repository_is_fetched_incrementally_and_is_never_stale() {
    for depth in ["", ", depth: 1"] {
        let sandbox = Sandbox::on_host();
        let git = GitServer::start(&sandbox);
        let change = |script: &str| sandbox.sh(&format!("cd git/r; {script}"));
        sandbox.sh("git init -q git/r");
        change("head -c 1M /dev/urandom >big; echo one >f; git add .; git commit -qm 1; git tag v1");
        let run = || {
            let ran = sandbox.run(&format!(
                "sources: {{s: {{git: '{}r'{depth}}}}}\nphases: [{{run: 'git fsck; echo \"<$(cat f) $(git tag --points-at HEAD)>\"; rm -rf .git/objects/*'}}]",
                git.url
            ));
            ran.passes();
            ran
        };
        run().says("<one v1>");
        run().says("from the cache").says("<one v1>");
        change("git tag -d v1; git tag v2");
        run().says("<one v2>");
        // The server can no longer send what the mirror has already.
        change(
            "echo two >f; git commit -qam 2; git tag -f v2; blob=$(git rev-parse HEAD:big); rm .git/objects/${blob:0:2}/${blob:2}",
        );
        run().says("<two v2>");
        assert_eq!(cache::entries(&sandbox), 2);
    }
}
