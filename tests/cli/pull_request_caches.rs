//! How a pull request's cache is copied from its base. A script in place of `cp` or `mv` makes things go wrong.

use crate::support::{
    cache::{LIST, in_cache, start_in_cache},
    *,
};

/// Its base cache has the files `a` and `b`.
fn sandbox_with_base() -> Sandbox {
    let sandbox = Sandbox::on_host();
    in_cache(&sandbox, "", "echo base >a; echo base >b");
    sandbox
}

/// Makes `script` run in place of the copy. `$base` and `$to` are its two directories.
fn in_place_of_copy(sandbox: &Sandbox, script: &str) {
    let directories = "for to; do base=$last; last=$to; done";
    sandbox.tool("cp", &format!("case $* in -a*/files) {directories}; {script} ;; *) exec /bin/cp \"$@\" ;; esac"));
}

#[test]
fn a_copy_that_is_killed_is_never_used_as_it_is() {
    let hang = "touch $HOME/hanging; exec sleep 600";
    for is_killed_while_moving in [false, true] {
        let sandbox = sandbox_with_base();
        if is_killed_while_moving {
            sandbox.tool("mv", &format!("case $2 in */files/b) {hang} ;; esac; exec /bin/mv \"$@\""));
        } else {
            in_place_of_copy(&sandbox, &format!("mkdir $to; echo half >$to/a; {hang}"));
        }
        let started = start_in_cache(&sandbox, "--pr 1", "true");
        eventually("the copy", || sandbox.path("hanging").exists());
        started.kill_with_children();
        started.wait();
        sandbox.sh("rm bin/*");
        in_cache(&sandbox, "--pr 1", &format!("{LIST}; echo $(cat a b)")).says("<a b>").says("base base");
    }
}

#[test]
fn a_copy_that_fails_leaves_an_empty_cache_and_is_tried_again() {
    let sandbox = sandbox_with_base();
    for failure in ["echo 'No space left on device' >&2; exit 1", "exit 1", "kill -9 $$"] {
        in_place_of_copy(&sandbox, &format!("mkdir $to; echo half >$to/a; {failure}"));
        in_cache(&sandbox, "--pr 1", LIST).says("<>").says("starts without the base branch's files");
    }
    sandbox.sh("rm bin/cp");
    in_cache(&sandbox, "--pr 1", LIST).says("<a b>");
}

#[test]
fn what_changes_in_the_base_during_the_copy_is_left_out() {
    let sandbox = sandbox_with_base();
    in_cache(&sandbox, "", "touch gone");
    // A file system's clock moves in steps.
    let write = "sleep 0.05; echo half >$base/b; mkdir $base/d; echo half >$base/d/new; /bin/cp \"$@\"";
    let finish = "echo rest >>$base/b; touch -t 200001010000 $base/b $base/d/new; rm $base/gone";
    in_place_of_copy(&sandbox, &format!("{write}; {finish}; echo 'cp: x: No such file or directory' >&2; exit 1"));
    in_cache(&sandbox, "--pr 1", LIST).says("<a>");
}

#[test]
fn two_runs_of_a_pull_request_never_see_half_a_copy() {
    for has_lock in [true, false] {
        let sandbox = sandbox_with_base();
        let lock = if has_lock { "exec /usr/bin/flock \"$@\"" } else { "exit 1" };
        sandbox.tool("flock", &format!("echo >>$HOME/locks; {lock}"));
        let wait = "until [ -e $HOME/go ]; do sleep 0.05; done";
        in_place_of_copy(
            &sandbox,
            &format!("mkdir $to; /bin/cp $base/a $to; echo >>$HOME/copies; {wait}; /bin/cp $base/b $to"),
        );
        let count = |file: &str| std::fs::read(sandbox.path(file)).unwrap_or_default().len();
        let list = "echo \"<$(echo *)>\"";
        let first = start_in_cache(&sandbox, "--pr 1", list);
        eventually("the first copy", || count("copies") == 1);
        let second = start_in_cache(&sandbox, "--pr 1", list);
        eventually("the second run", || count(if has_lock { "locks" } else { "copies" }) == 2);
        sandbox.write("go", "");
        let first = first.finish();
        assert!(first.passes().stdout.contains("<a b>") || !has_lock && first.stdout.contains("<*>"), "{first}");
        second.finish().passes().says("<a b>");
        assert_eq!(count("copies") == 1, has_lock);
        in_cache(&sandbox, "--pr 1", LIST).says("<a b>");
    }
}

#[test]
fn a_link_in_the_copy_does_not_lead_into_the_base() {
    let sandbox = sandbox_with_base();
    in_cache(&sandbox, "", "ln -s $JOBRUN_CACHE_C/a link");
    in_cache(&sandbox, "--pr 1", "echo own >>link; echo $(cat a)").says("base own");
    in_cache(&sandbox, "", "echo \"<$(cat a)>\"").says("<base>");
}

#[test]
fn a_pull_request_that_a_source_names_does_not_write_into_the_base() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("git init -qb main app; cd app; git commit -qm 1 --allow-empty; git update-ref refs/pull/7/head HEAD; git update-ref refs/merge-requests/8/head HEAD");
    let run = |keys: &str, file: &str| {
        sandbox.run(&format!(
            "sources: {{s: {{git: app, {keys}}}}}\ncaches: {{c: cache}}
phases: [{{run: 'cd $JOBRUN_CACHE_C; touch {file}; {LIST}'}}]"
        ))
    };
    run("ref: main", "a").passes();
    run("merge_pr: 7", "b").says("<a b>");
    run("ref: refs/pull/7/head", "c").says("<a b c>");
    run("ref: refs/merge-requests/8/head", "d").says("<a d>");
    run("ref: main", "a").says("<a>");
}
