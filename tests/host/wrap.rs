//! `jobrun wrap` on a machine without an engine: the command as it is, its own cards, and the end of its processes.

use std::{os::unix::fs::MetadataExt, path::Path};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

/// Gives the name of a kind with the cards 0 to 2.
fn three_cards(sandbox: &Sandbox) -> String {
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.sh("touch card0 card1 card2");
    sandbox.config(&format!(
        "device_kinds: {{{kind}: {{node: '{}{{id}}', visible_env: VISIBLE}}}}",
        sandbox.path("card").display()
    ));
    kind
}

#[test]
fn the_command_keeps_its_streams_its_arguments_and_its_exit_code() {
    let sandbox = Sandbox::on_host();
    sandbox.env("DOCKER_CONTEXT", "other").env("KEPT", "a b");
    for code in [0, 2, 125] {
        let line = format!(
            "wrap --result r.json sh -c 'cat; echo \"$KEPT$DOCKER_CONTEXT $0\"; echo e >&2; exit {code}' --name"
        );
        let mut command = sandbox.command(&line);
        command.stdin(std::fs::File::open(sandbox.write("input", "in\n")).unwrap());
        let ran = sandbox.spawn(command).finish();
        assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (Some(code), "in\na b --name\n", "e\n"));
        let result: serde_json::Value = sandbox.read("r.json").parse().unwrap();
        assert_eq!((&result["exit_code"], &result["job"]), (&code.into(), &"sh".into()));
    }
    sandbox.wrap("", "kill -SEGV $$").finish().ends("failed", 139, "exited with code 139");
    assert!(sandbox.jobrun("wrap -- no-such-program").exits(127).stderr.contains("cannot run no-such-program"));
    assert_eq!(sandbox.jobrun("runs sh --json").json().as_array().unwrap().len(), 3);
}

#[test]
fn bad_flags_are_refused_before_the_command_starts() {
    let sandbox = Sandbox::on_host();
    sandbox.write("agent/.env", "\u{feff}ACTIONS_RUNNER_HOOK_JOB_STARTED=/hook.sh\r\n");
    sandbox.sh("mkdir agent/bin; touch agent/run.sh agent/bin/Runner.Listener");
    for (line, words) in [
        ("--devices cuda -- true", "does not say how many cards"),
        ("--devices cuda:0 -- true", "at least one card"),
        ("--devices cudda:1 -- true", "cuda"),
        ("--runner far -- true", "no runner named `far`"),
        ("--agent -- agent/run.sh", "sets ACTIONS_RUNNER_HOOK_JOB_STARTED"),
        ("--agent -- bash agent/run.sh", "sets ACTIONS_RUNNER_HOOK_JOB_STARTED"),
        ("--agent -- agent/bin/Runner.Listener run", "sets ACTIONS_RUNNER_HOOK_JOB_STARTED"),
        ("--agent -- ./absent.sh", "cannot run ./absent.sh"),
    ] {
        sandbox.jobrun(&format!("wrap {line}")).is_refused(words);
    }
    sandbox
        .env("DOCKER_HOST", "ssh://gpu-1")
        .jobrun("wrap --devices cuda:1 -- true")
        .is_refused("the command runs here");
    sandbox.config("wrap: {no_cards: ['a[']}").jobrun("wrap -- true").is_refused("not a glob");
}

#[test]
fn only_its_owner_can_open_the_socket_and_a_client_hears_why_there_is_no_engine() {
    let sandbox = Sandbox::on_host();
    let mut started = sandbox.wrap("", "echo ${DOCKER_HOST#unix://} >socket; echo ready; sleep 600");
    started.wait_for("ready");
    let socket = sandbox.read("socket");
    let socket = Path::new(socket.trim());
    assert_eq!([socket, socket.parent().unwrap()].map(|path| path.metadata().unwrap().mode() & 0o777), [0o600, 0o700]);
    let mut stream = std::os::unix::net::UnixStream::connect(socket).unwrap();
    std::io::Write::write_all(&mut stream, b"GET /_ping HTTP/1.0\r\n\r\n").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    assert!(reply.contains(" 502 ") && reply.contains("cannot reach the engine at unix:///nowhere"), "{reply}");
    sandbox.jobrun("ps").says("bash");
    sandbox.jobrun("cancel last").exits(0);
    started.finish().ends("cancelled", 130, "jobrun cancel");
    assert!(!socket.parent().unwrap().exists());
}

#[test]
fn the_commands_processes_end_on_every_way_out() {
    for way in ["exit", "timeout", "term", "kill", "kill all"] {
        let sandbox = Sandbox::on_host();
        let seconds = unique_seconds();
        let flags = if way == "timeout" { "--timeout 2s" } else { "" };
        let rest = if way == "exit" { "until [ -e go ]; do sleep 0.05; done" } else { "wait" };
        let mut started =
            sandbox.wrap(flags, &format!("echo $DOCKER_HOST >socket; env -i setsid sleep {seconds} & {rest}"));
        eventually("the process", || sleepers(&seconds) == 1);
        let run = started.wait_for("run ").run_id().unwrap();
        match way {
            "term" => started.signal(SIGTERM),
            "kill" => started.signal(SIGKILL),
            "kill all" => started.kill_with_children(),
            _ => drop(sandbox.write("go", "")),
        }
        let expected = [("exit", 0), ("timeout", 124), ("term", 130)].into_iter().find(|(name, _)| *name == way);
        assert_eq!(started.wait().code, expected.map(|(_, code)| code));
        if way == "kill all" {
            eventually("the sweep", || sandbox.jobrun("gc").code == Some(0) && sleepers(&seconds) == 0);
        }
        let socket = sandbox.read("socket").trim().replace("unix://", "");
        let is_clean = || sleepers(&seconds) == 0 && sandbox.remains(&run).is_empty() && !Path::new(&socket).exists();
        eventually("the cleanup", is_clean);
    }
}

#[test]
fn a_person_borrows_a_card_and_a_job_inside_leases_its_own() {
    let sandbox = Sandbox::on_host();
    let kind = three_cards(&sandbox);
    sandbox
        .job(&format!("devices: {{kind: {kind}, count: all}}\nphases: [{{run: 'echo \"job has $JOBRUN_DEVICES.\"'}}]"));
    let script = format!(
        "echo \"mine is $JOBRUN_DEVICES $VISIBLE.\"; until [ -e go ]; do sleep 0.05; done; {} job.yml",
        binary()
    );
    let mut borrower = sandbox.wrap(&format!("--devices {kind}:1 --timeout 1h --name debug"), &script);
    borrower.wait_for("mine is 0 0.");
    sandbox.jobrun("devices").says("(debug by ").says("at the latest");

    // This one reserves the other cards, and waits for the borrower. The job inside must not wait for it.
    let mut waiter = sandbox.wrap(&format!("--devices {kind}:all"), "echo \"then $JOBRUN_DEVICES.\"");
    waiter.wait_for("holds card 0");
    sandbox.write("go", "");
    assert_eq!(borrower.finish().passes().says("job has 1,2.").result["devices"], serde_json::json!(["0"]));
    waiter.finish().passes().says("then 0,1,2.");
    assert_eq!(sandbox.jobrun("stats --json").json()["cards"].as_array().unwrap().len(), 3);
    sandbox
        .wrap(&format!("--devices {kind}:4"), "echo started")
        .wait()
        .exits(125)
        .says("3 can be used")
        .never_says("started");
}

#[test]
fn ctrl_c_on_a_terminal_is_the_commands() {
    let sandbox = Sandbox::on_host();
    let mut terminal = OnTerminal::start(
        &sandbox,
        "wrap -- bash -c 'trap \"echo caught\" INT; echo ready; until read x; do :; done; echo $x$x'",
    );
    terminal.wait_for("ready").types("\x03").wait_for("caught").types("a\n").wait_for("aa");
    terminal.finish().exits(0);
}

#[test]
fn the_manuals_hook_for_buildkite_runs_the_steps_command() {
    let sandbox = Sandbox::on_host();
    let (_, hook) = blocks("sh").into_iter().find(|(_, text)| text.contains("BUILDKITE_COMMAND")).unwrap();
    sandbox.write("hook", hook);
    sandbox.tool("jobrun", &format!("exec {} \"$@\"", binary()));
    sandbox.env("BUILDKITE_COMMAND", "echo \"$DOCKER_HOST\"\nexit 7").env("BUILDKITE_LABEL", "-gpu tests");
    // Buildkite sources its hooks.
    sandbox.spawn(sandbox.program("bash".as_ref(), "-c '. ./hook'")).wait().exits(7).says(".jobrun-wrap.");
    sandbox.jobrun("runs").says("-gpu tests");
}

#[test]
fn a_test_that_gives_up_shows_the_output_and_the_processes() {
    let sandbox = Sandbox::on_host();
    let seconds = unique_seconds();
    let mut started = sandbox.wrap("", &format!("(sleep {seconds} &); echo got $((6 * 7)) far; sleep 600"));
    started.wait_for("got 42 far");
    eventually("the orphan", || sleepers(&seconds) == 1);
    let panic = std::panic::catch_unwind(|| within(std::time::Duration::ZERO, "the end", || false)).unwrap_err();
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(message.contains("got 42 far\n") && message.contains(&format!(" sleep {seconds}\n")), "{message}");
}

#[test]
fn the_socket_and_the_hooks_are_not_in_tmp_and_come_back_if_they_are_removed() {
    let sandbox = Sandbox::on_host();
    let script = r#"socket=${DOCKER_HOST#unix://}; directory=${socket%/*}; echo "in $directory"; echo $directory >directory
        [[ $directory == */.jobrun-wrap.* ]]; rm -r $directory
        until [[ -S $socket && -e $ACTIONS_RUNNER_HOOK_JOB_STARTED && -e $ACTIONS_RUNNER_HOOK_JOB_COMPLETED ]]; do sleep 0.05; done
        GITHUB_JOB=later sh $ACTIONS_RUNNER_HOOK_JOB_STARTED"#;
    sandbox.wrap("--agent", script).wait().exits(0).says("in /var/tmp/.");
    sandbox.jobrun("runs").says("later");
    assert!(!Path::new(sandbox.read("directory").trim()).exists());
}

#[test]
fn a_hook_in_javascript_runs_with_the_agents_own_node() {
    let sandbox = Sandbox::on_host();
    sandbox.write("agent/externals/node20/bin/node", "#!/bin/sh\necho \"own node has $1\"");
    sandbox.sh("chmod +x agent/externals/*/bin/node; mkdir agent/bin; cp /bin/sh agent/bin/Runner.Worker");
    sandbox.env("ACTIONS_RUNNER_HOOK_JOB_STARTED", "hook.js");
    let worker = "agent/bin/Runner.Worker -c 'sh $ACTIONS_RUNNER_HOOK_JOB_STARTED; exit'";
    sandbox.wrap("--agent", worker).wait().exits(0).says("own node has hook.js");
}

#[test]
fn a_step_that_kills_by_name_reaches_no_other_run_where_jobrun_may_make_a_namespace() {
    let is_allowed = std::process::Command::new("unshare").args(["-pfm", "--mount-proc", "true"]).status();
    let is_allowed = is_allowed.is_ok_and(|status| status.success());
    let sandbox = Sandbox::on_host();
    let seconds = unique_seconds();
    let _neighbour = sandbox.wrap("", &format!("sleep {seconds}"));
    eventually("the neighbour", || sleepers(&seconds) == 1);
    let look = format!("grep -qsa '^sleep.{seconds}' /proc/[0-9]*/cmdline && echo found || echo alone");
    sandbox.wrap("", &look).finish().passes().says(if is_allowed { "alone\n" } else { "found\n" });
    sandbox.config("wrap: {pid_namespace: false}").wrap("", &look).finish().passes().says("found\n");
}

#[test]
fn an_agent_starts_only_while_nobody_waits_for_cards() {
    let sandbox = Sandbox::on_host();
    let kind = three_cards(&sandbox);
    let until = |file: &str| format!("echo holding; until [ -e {file} ]; do sleep 0.05; done");
    let mut holder = sandbox.wrap(&format!("--devices {kind}:all"), &until("first"));
    holder.wait_for("holding");
    sandbox.wrap("--agent", "echo started").wait().exits(0).says("started");

    let mut waiter = sandbox.wrap(&format!("--devices {kind}:1"), &until("second"));
    waiter.wait_for("waiting for 1");
    let [mut stopped, mut agent] = [(); 2].map(|()| sandbox.wrap("--agent", "ls first"));
    stopped.wait_for("the agent starts when no run waits").signal(SIGTERM);
    stopped.wait().exits(130).never_says("first");
    agent.wait_for("the agent starts when no run waits");
    sandbox.write("first", "");
    agent.wait().exits(0);
    sandbox.write("second", "");
    waiter.finish().passes();
}
