//! Facts from GitHub, and the skip rules.

use serde_json::{Value, json};

use crate::support::*;

const PHASE: &str = "repo: o/r\nphases: [{run: 'true'}]";

fn gate(sandbox: &Sandbox) -> String {
    let ran = sandbox.jobrun("job.yml --pr 1234 --gate");
    ran.exits(0).result["reason"].as_str().unwrap_or("runs").to_owned()
}

fn review(login: &str, state: &str, commit: &str) -> Value {
    json!({"user": {"login": login}, "state": state, "commit_id": commit})
}

#[test]
fn an_approval_counts_while_it_is_the_reviewers_last_word_on_this_commit() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.job(&format!("skip: [{{approved_by: [Alice]}}]\n{PHASE}"));
    let noise = [json!({"user": null, "state": "APPROVED", "commit_id": null}), review("eve", "APPROVED", HEAD_SHA)];
    for (states, commit, expected) in [
        (&[][..], HEAD_SHA, "runs"),
        (&["APPROVED"], HEAD_SHA, "approved by alice"),
        (&["CHANGES_REQUESTED", "APPROVED", "COMMENTED", "PENDING"], HEAD_SHA, "approved by alice"),
        (&["APPROVED", "CHANGES_REQUESTED"], HEAD_SHA, "runs"),
        (&["APPROVED", "DISMISSED"], HEAD_SHA, "runs"),
        (&["APPROVED"], "01d", "runs"),
    ] {
        let reviews = noise.iter().cloned().chain(states.iter().map(|state| review("alice", state, commit)));
        github.set("/reviews", reviews.collect::<Value>());
        assert_eq!(gate(&sandbox), expected, "{states:?} on {commit}");
    }
    sandbox.job(&format!("skip: [{{approved_by: alice, any_commit: true}}]\n{PHASE}"));
    assert_eq!(gate(&sandbox), "approved by alice");
}

#[test]
fn a_label_counts_by_who_set_it_last() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.job(&format!("skip: [{{label: [skip], by: [carol]}}]\n{PHASE}"));
    let set_by = |logins: &[&str]| {
        let events = logins
            .iter()
            .map(|login| json!({"event": "labeled", "actor": {"login": login}, "label": {"name": "Skip"}}));
        github.set("/events", [json!({"event": "closed", "actor": null})].into_iter().chain(events).collect::<Value>());
        gate(&sandbox)
    };
    assert_eq!(set_by(&["carol"]), "runs", "the label was taken off again");
    github.set("/pull/labels", json!([{"name": "Skip"}]));
    assert_eq!(set_by(&["eve", "carol"]), "carol set the label `Skip`");
    assert_eq!(set_by(&["carol", "eve"]), "runs");
}

#[test]
fn a_comment_counts_only_as_a_whole_line() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.job(&format!("skip: [{{comment: [/skip-ci all], by: [carol]}}]\n{PHASE}"));
    for (body, skips) in
        [("ok\r\n/skip-ci all \r\nbye", true), ("/skip-ci allreduce", false), ("> /skip-ci all", false)]
    {
        let comments = json!([{"user": null, "body": "/skip-ci all"}, {"user": {"login": "carol"}}, {"user": {"login": "carol"}, "body": body}]);
        github.set("/comments", comments);
        assert_eq!(gate(&sandbox) != "runs", skips, "{body}");
    }
}

#[test]
fn only_changed_needs_every_file_known_and_matching() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.job(&format!("skip: [{{only_changed: ['**/*.md', 'docs/*']}}]\n{PHASE}"));
    let docs = |count| (0..count).map(|n| json!({"filename": format!("{n}.md")})).collect::<Value>();
    for (files, skips) in [
        (json!([{"filename": "README.md"}, {"filename": "a/b.md"}, {"filename": "docs/x.png"}]), true),
        (json!([{"filename": "a.md"}, {"filename": "b.md"}, {"filename": "docs/deep/conf.py"}]), false),
        (json!([{"filename": "a.md", "previous_filename": "a.c"}]), false),
        (json!([]), false),
        (docs(2999), true),
        (docs(3000), false),
    ] {
        github.set("/files", files);
        assert_eq!(gate(&sandbox) != "runs", skips);
    }
    sandbox.write("changed", "./a.md\r\n\r\ndocs/b\r\n");
    sandbox.jobrun("job.yml --changed changed").ends("skipped", 0, "only_changed");
    sandbox.jobrun("job.yml --changed changed --no-skip").passes();
}

#[test]
fn facts_are_asked_for_only_when_used_and_not_given() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.env("GH_TOKEN", "t0ken-t0ken");
    let value = |expression: &str, flags: &str| {
        sandbox.job(&format!("env: {{A: \"${{{{ {expression} }}}}\"}}\n{PHASE}"));
        sandbox.jobrun(&format!("job.yml --pr 1234 --dry-run --json {flags}")).json()["env"]["A"].clone()
    };
    assert_eq!(
        value("[pr.number, pr.sha, sha, repo, 1 if pr else 0] | join(' ')", "--sha ABCD"),
        "1234 abcd abcd o/r 1"
    );
    assert_eq!(github.server.requests().len(), 0);
    assert_eq!(
        value("[sha, pr.base, pr.head, pr.author, pr.body] | join(' ')", ""),
        format!("{HEAD_SHA} develop mend author ")
    );
    assert_eq!(github.server.requests().len(), 1);
    assert_eq!(github.server.requests()[0].header("authorization"), Some("Bearer t0ken-t0ken"));
    assert_eq!(value("pr.base_commits | join(' ')", ""), "aaaa bbbb");
    assert_eq!(value("pr['title']", ""), "Mend a kernel");
}

#[test]
fn the_changed_files_of_an_earlier_commit_count_even_if_a_push_has_undone_them() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    github.set("/files", json!([{"filename": "new"}])).set("/compared", json!([{"filename": "old"}]));
    sandbox.job(&format!("env: {{A: \"${{{{ changed | join(' ') }}}}\"}}\n{PHASE}"));
    let changed = |sha: &str| sandbox.jobrun(&format!("job.yml --pr 1234 --sha {sha} --dry-run --json")).json();
    assert_eq!(changed(HEAD_SHA)["env"]["A"], "new");
    assert_eq!(changed("abcd")["env"]["A"], "new old");
}

#[test]
fn server_errors_and_short_rate_limits_are_waited_out() {
    let sandbox = Sandbox::on_host();
    let _github = GitHub::meddled(&sandbox, |request| match request.index {
        0 => Some(Reply::new(502, "")),
        1 => Some(Reply::new(403, "{}").header("retry-after", 1)),
        2 => Some(Reply::new(429, "{}").header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", 5)),
        _ => None,
    });
    sandbox.job(&format!("skip: [{{if: \"'kernel' in pr.title\", reason: '${{{{ pr.title }}}}'}}]\n{PHASE}"));
    sandbox.jobrun("job.yml --pr 1234").ends("skipped", 0, "Mend a kernel").says("waiting 1s for GitHub's rate limit");
}

#[test]
fn without_github_no_rule_skips_but_a_needed_fact_is_a_fault() {
    let sandbox = Sandbox::on_host();
    sandbox.config("limits: {idle: 1s}");
    let rules = "skip: [{approved_by: [a]}, {label: [b]}, {if: pr.title == 'x'}]";
    let ran = sandbox.job(&format!("{rules}\n{PHASE}")).jobrun("job.yml --pr 1234");
    assert_eq!(ran.passes().result["warnings"].as_array().unwrap().len(), 1, "{ran}");
    sandbox.jobrun("job.yml").passes().never_says("warning");

    sandbox.job(&format!("env: {{A: '${{{{ changed | length }}}}'}}\n{PHASE}"));
    type Answer = fn() -> Reply;
    let cases: [(Answer, &str); 6] = [
        (|| Reply::new(403, r#"{"message": "Resource not accessible"}"#), "Resource not accessible"),
        (|| Reply::new(404, ""), "needs GITHUB_TOKEN"),
        (|| Reply::new(403, "").header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", u32::MAX), "rate limit"),
        (|| Reply::new(200, "<html>"), "cannot be read"),
        (|| Reply::new(200, vec![b' '; 33 << 20]), "limit of 32 MiB"),
        (|| Reply::new(200, "[]").header("link", "<http://127.0.0.1:2/>; rel=\"next\""), "another server"),
    ];
    for (reply, reason) in cases {
        let github = GitHub::meddled(&sandbox, move |_| Some(reply()));
        sandbox.jobrun("job.yml --pr 1234").faults("github", reason);
        assert_eq!(github.server.requests().len(), 1, "{reason}");
    }
}

#[test]
fn an_outage_is_waited_out_for_as_long_as_the_idle_limit() {
    let sandbox = Sandbox::on_host();
    let _github = GitHub::meddled(&sandbox, |request| (request.index < 4).then(|| Reply::new(503, "")));
    sandbox.job("repo: o/r\nenv: {T: '${{ pr.title }}'}\nphases: [{run: echo $T}]");
    sandbox.jobrun("job.yml --pr 1234").passes().says("Mend a kernel");
}

#[test]
fn only_changed_takes_directories_and_exclusions() {
    let sandbox = Sandbox::on_host();
    sandbox.job("skip: [{only_changed: [docs/, '**/*.md', '!docs/*.py']}]\nphases: [{run: 'true'}]");
    for (changed, status) in [("docs/a/b.png\nc.md", "skipped"), ("docs/conf.py", "passed")] {
        sandbox.write("changed", changed);
        sandbox.jobrun("job.yml --changed changed").ends(status, 0, "");
    }
}

#[test]
fn github_is_asked_for_the_facts_in_a_runners_options() {
    let sandbox = Sandbox::without_engine();
    let _github = GitHub::start(&sandbox);
    sandbox.job("repo: o/r\nphases: [{run: 'true'}]");
    let with_label = |name: &str| {
        sandbox.config(&format!("runners: {{a: {{docker: '', options: '--label at=${{{{ {name} }}}}'}}}}"));
        sandbox.jobrun("job.yml --pr 1234 --dry-run")
    };
    with_label("sha").exits(0).says(&format!("at={HEAD_SHA}"));
    with_label("devices.count").is_refused("`devices` is not known yet");
}
