//! A message that is cut short or escaped shows no part of a secret.

use crate::support::*;

const SECRET: &str = "s3cr3tAbCdEfGh<&>'0123456789abcdefghijklm";

fn with_secret() -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.env("S", SECRET);
    sandbox
}

#[track_caller]
fn shows_no_part(ran: &Ran) {
    ran.says("***").never_says(&SECRET[..6]);
    assert!(!ran.result.to_string().contains(&SECRET[..6]), "{}", ran.result);
}

#[test]
fn a_message_of_github() {
    let sandbox = with_secret();
    let message = serde_json::json!({"message": format!("{} {SECRET}", "x".repeat(185))}).to_string();
    let _github = GitHub::meddled(&sandbox, move |_| Some(Reply::new(422, message.clone())));
    sandbox.job("repo: o/r\nsecrets: [S]\nenv: {T: '${{ pr.title }}'}\nphases: [{run: 'true'}]");
    shows_no_part(sandbox.jobrun("job.yml --pr 1").exits(125));
}

#[test]
fn a_message_of_tar() {
    let sandbox = with_secret();
    sandbox.write("said", format!("{} {SECRET}", "x".repeat(85)));
    sandbox.tool("tar", "cat $HOME/said >&2; exit 2");
    let job = "secrets: [S]\nexports: {all: {paths: [a], to: $BOX/all.tar.zst}}\nphases: [{run: touch a}]";
    shows_no_part(sandbox.run(job).says("tar exited with 2"));
}

#[test]
fn a_message_of_an_object_store() {
    let sandbox = with_secret();
    let text = SECRET.replace('&', "&amp;").replace('<', "&lt;");
    let body = format!("<Error><Code>InvalidToken</Code><Message>{} {text}</Message></Error>", "x".repeat(85));
    let store = Server::start(move |_| Reply::new(400, body.clone()));
    sandbox.env("AWS_ENDPOINT_URL", &store.url).env("AWS_ACCESS_KEY_ID", "id").env("AWS_SECRET_ACCESS_KEY", "key");
    let ran = sandbox.run("secrets: [S]\nsources: {a: {file: 's3://bucket/a'}}\nphases: [{run: 'true'}]");
    shows_no_part(ran.says("InvalidToken"));
}

#[test]
fn a_value_that_an_expression_or_the_shell_has_escaped() {
    let job = "secrets: [S]\nenv: {JSON: '${{ host_env.S | tojson }}', HTML: '${{ host_env.S | escape }}'}
phases: [{run: 'echo \"$JSON $HTML\"; set -x; : \"$S\"'}]";
    shows_no_part(with_secret().run(job).passes());
}

#[test]
fn the_start_of_what_is_no_archive_and_a_long_name_in_one() {
    let sandbox = with_secret();
    let job = "secrets: [S]\nsources: {a: {archive: a.tar}}\nphases: [{run: 'true'}]";
    sandbox.write("a.tar", format!("bad token {SECRET}\nmore\n"));
    shows_no_part(sandbox.run(job).says("bad token"));

    sandbox.write("name", format!("../{}{SECRET}", "x/".repeat(140)));
    sandbox.sh("touch f; tar -cPf a.tar --transform \"s|.*|$(sed 's/&/\\\\&/' name)|\" f");
    shows_no_part(sandbox.run(job).says("tries to escape"));
}

#[test]
fn a_password_in_a_url_of_a_variable_or_a_flag() {
    let sandbox = Sandbox::on_host();
    sandbox.env("INDEX", "http://me:s3cr3t-one@127.0.0.1:1/simple");
    sandbox.job("env: {A: '${{ host_env.INDEX }}'}\nphases: [{run: 'echo $A $B; exit 1'}]");
    let line = "job.yml -e B=http://me:s3cr3t-two@127.0.0.1:1";
    shows_no_part(sandbox.jobrun(&format!("{line} --dry-run")).exits(0));
    shows_no_part(sandbox.jobrun(line).exits(1));
    assert_eq!(sandbox.sh("grep -rl s3cr3t home || true"), "");
}

#[test]
fn a_summary_that_was_written_before_its_secret_was_known() {
    let job = "phases: [{run: 'echo $T >>$JOBRUN_SUMMARY'}, {run: 'echo ::add-mask::$T'}]";
    shows_no_part(Sandbox::on_host().job(job).jobrun("job.yml -e T=s3cr3t-later").passes());
}

#[test]
fn the_name_of_a_commit_status() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.env("GITHUB_TOKEN", "s3cr3t-token").job("repo: o/r\nparams: {t: {default: a}}\nphases: [{run: ':'}]");
    sandbox.jobrun("job.yml --sha abcd --matrix t=s3cr3t-token --post-status").exits(0);
    let posted = github.server.requests().pop().unwrap().body;
    assert!(String::from_utf8(posted).unwrap().contains("jobrun/job (t=***)"));
}
