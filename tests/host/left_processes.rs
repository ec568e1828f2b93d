//! The log names the processes that jobrun ends when a job on the `host` runner gives its cards back.

use crate::support::*;

fn run(sandbox: &Sandbox, first_phase: &str) -> Ran {
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.config(&format!("device_kinds: {{{kind}: {{node: '{}{{id}}'}}}}", sandbox.path("card").display()));
    sandbox.write("card0", "");
    sandbox.run(&format!(
        "devices: {{kind: {kind}}}\nsecrets: [S]\nphases:\n  - run: {first_phase}\n  - {{needs_devices: true, run: 'true'}}\n  - run: 'true'"
    ))
}

#[test]
fn they_are_named_without_secrets_and_without_those_of_jobrun() {
    let sandbox = Sandbox::on_host();
    sandbox.env("S", format!("s3cr3t\n{}\nend", "0123456789".repeat(30))).sh("mkfifo ready never");
    let ran = run(&sandbox, r#"sh -c 'echo >$HOME/ready; read x <$HOME/never' server "$S" & read x <$HOME/ready"#);
    let note = r"gives back its cards, so jobrun ends what earlier phases left running: process \d+ \(sh -c [^()]* server \*\*\*\)\n";
    assert!(regex::Regex::new(note).unwrap().is_match(&ran.passes().stdout), "{ran}");
    run(&sandbox, "'true'").passes().never_says("left running");
}

#[test]
fn they_are_named_where_processes_have_no_marks() {
    let sandbox = Sandbox::on_host();
    sandbox.through("prlimit --locks=1000");
    let ran = run(&sandbox, "sleep 600 & until grep -qx sleep /proc/$!/comm; do :; done");
    assert!(
        regex::Regex::new(r"left running: process \d+ \(sleep 600\)\n").unwrap().is_match(&ran.passes().stdout),
        "{ran}"
    );
}
