//! What the log says about a script that hangs, on the host and in a container.

use crate::support::*;

#[test]
fn the_log_gets_the_tree_of_processes_without_secrets() {
    let tree = r"\|   \d+ S \(sleeping\).*: sh -c sleep 600; true \*\*\*\n  \|     \d+ S .*: sleep 600\n";
    let tree = regex::Regex::new(tree).unwrap();
    for image in ["full", "busybox"] {
        let sandbox = Sandbox::new();
        let ran = sandbox.env("S", "a-secret-word").run(&format!(
            "container: test/{image}\nsecrets: [S]\nphases:
  - silence: 2s
    run: for i in 1 2 3; do echo $i; sleep 1; done; sh -c 'sleep 600; true' $S"
        ));
        ran.ends("timed_out", 124, "wrote nothing for its `silence` of 2s")
            .says("`stdbuf -oL`")
            .says("3\n")
            .never_says("a-secret-word");
        assert!(tree.is_match(&ran.stdout), "{ran}");
    }
}

#[test]
fn a_script_gets_its_grace_even_past_the_jobs_deadline_and_the_last_phases_still_run() {
    let ran = Sandbox::new().run(
        "timeout: 5s\nphases:
  - {grace: 30s, run: 'trap \"sleep 8; echo saved\" TERM; sleep 600 & wait'}
  - {when: always, run: echo tidied}",
    );
    ran.ends("timed_out", 124, "the job ran past").says("saved\n").says("tidied\n");
}

const HUNG_TEST: &str = "import time\ndef test_passes(): pass\ndef test_hangs():\n    data = bytearray(b'x') * 200_000_000\n    time.sleep(600)\n";

#[test]
fn a_hung_pytest_names_its_test_and_leaves_no_large_core() {
    let sandbox = Sandbox::new();
    sandbox.through("prlimit --core=unlimited");
    sandbox.write("test_a.py", HUNG_TEST);
    sandbox.job(
        "phases:
  - {name: test, timeout: 8s, run: '/usr/bin/python3 -m pytest -p no:cacheprovider $BOX/test_a.py || true; echo went on'}
  - {when: always, run: 'echo \"<$(find . -size +5M)>\"'}",
    );
    let ran = sandbox.jobrun("job.yml --runner host");
    ran.ends("timed_out", 124, "").never_says("went on\n").says("<>");
    assert!(ran.result["phases"][0]["last_lines"].to_string().contains("line 5 in test_hangs"), "{ran}");
}

#[test]
fn a_debugger_on_the_phases_path_is_used_and_not_waited_for_long() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    sandbox.write("image/opt/bin/gdb", format!("#!/bin/sh\necho \"#0 wait_for_peer in $5\"\nexec sleep {seconds}\n"));
    sandbox.sh("chmod +x image/opt/bin/gdb");
    let image = import_image(&sandbox, "full", &[]);
    let phases = "[{timeout: 2s, run: 'export PATH=/opt/bin:$PATH; tail -f /dev/null'}, {when: always, run: echo ready; sleep 2}]";
    let mut started = sandbox.job(&format!("container: {image}\nphases: {phases}")).start("job.yml");
    started.wait_for("ready\n");
    assert_eq!(sleepers(&seconds), 0);
    started.finish().ends("timed_out", 124, "").says("gdb on process").says("#0 wait_for_peer in ");
}

#[test]
fn a_stack_has_no_arguments() {
    let sandbox = Sandbox::new();
    // It waits in its own code, so the frame that gdb prints as it attaches has the argument too.
    sandbox.write(
        "hang.c",
        "char *getenv(const char *); void login(char *token) { for (;;); } int main() { login(getenv(\"S\")); }",
    );
    sandbox.sh("cc -g -o hang hang.c");
    sandbox.env("S", Vec::from_iter((1000..1064).map(|number| format!("{number}"))).join("x"));
    let ran = sandbox.job("secrets: [S]\nphases: [{timeout: 2s, run: $BOX/hang}]").jobrun("job.yml --runner host");
    ran.ends("timed_out", 124, "").says("login (").never_says("1000x1001");
}
