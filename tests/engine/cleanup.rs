//! Cancels, kills, and what is swept afterwards.

use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::support::*;

/// A job with a source, whose phase leaves a process that is hard to end.
fn stubborn(sandbox: &Sandbox, seconds: &str, container: &str) {
    sandbox.write("src/f", "x");
    sandbox.job(&format!(
        "container: {{image: test/busybox, {container}}}\nsources: {{s: {{path: src}}}}\nartifacts: [note]\nphases:
  - {{name: first, run: 'mkdir d; touch d/f; chmod 000 d'}}
  - name: main
    run: |
      (trap '' TERM; exec setsid sleep {seconds}) &
      trap 'echo got TERM' TERM
      sleep 0.2; echo ready
      while :; do sleep 1 & wait $! || :; done
  - {{name: dump, when: failure, run: 'true'}}
  - {{name: last, when: always, run: touch note}}"
    ));
}

#[test]
fn a_signal_or_the_cancel_command_ends_the_run_in_order() {
    let sandbox = Sandbox::new();
    for signal in [Some(SIGINT), Some(SIGTERM), Some(SIGHUP), None] {
        let seconds = unique_seconds();
        stubborn(&sandbox, &seconds, "");
        let mut started = sandbox.start("job.yml");
        let run = started.wait_for("ready\n").run_id().unwrap();
        match signal {
            Some(signal) => started.signal_group(signal),
            None => drop(sandbox.jobrun(&format!("cancel {}", &run[..6])).exits(0).says("has ended")),
        }
        let ran = started.finish();
        ran.ends("cancelled", 130, signal.map_or("jobrun cancel", Signal::as_str)).says("got TERM");
        assert_eq!(ran.statuses(), ["passed", "cancelled", "skipped", "passed"], "{ran}");
        assert_eq!((&ran.result["artifacts"], sleepers(&seconds)), (&json!(["note"]), 0));
        sandbox.jobrun(&format!("cancel {run}")).is_refused("is in progress");
    }
}

#[test]
fn a_second_signal_skips_the_waiting_and_not_the_cleanup() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    stubborn(&sandbox, &seconds, "");
    let mut started = sandbox.start("job.yml");
    started.wait_for("ready\n").signal(SIGINT);
    started.signal(SIGTERM);
    let ran = started.finish();
    assert_eq!((ran.ends("cancelled", 130, "").statuses()[3], sleepers(&seconds)), ("skipped", 0));
}

#[test]
fn a_last_phase_that_never_ends_is_given_up() {
    let sandbox = Sandbox::new();
    sandbox
        .job("phases: [{when: always, run: 'trap \"\" TERM; echo ready; sleep 600'}, {when: always, run: sleep 600}]");
    let mut started = sandbox.start("job.yml");
    started.wait_for("ready\n").signal(SIGTERM);
    assert_eq!(started.finish().ends("cancelled", 130, "").statuses(), ["cancelled", "skipped"]);
}

#[test]
fn another_user_of_the_engine_can_cancel_a_run() {
    let sandbox = Sandbox::new();
    let other = Sandbox::unprivileged();
    sandbox.job("phases: [{run: echo ready; sleep 600}]");
    let mut started = sandbox.start("job.yml");
    other.jobrun(&format!("cancel {}", started.wait_for("ready\n").run_id().unwrap())).exits(0);
    started.finish().ends("cancelled", 130, "through the engine");
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let sandbox = Sandbox::new();
    sandbox.job("phases: [{run: echo ready; sleep 2}]");
    let mut started = sandbox.spawn(sandbox.program("nohup".as_ref(), &format!("{} job.yml", binary())));
    started.wait_for("ready\n").signal_group(SIGHUP);
    started.finish().passes();
}

#[test]
fn a_container_whose_creation_was_under_way_is_removed_too() {
    for signal in [SIGINT, SIGKILL] {
        let sandbox = Sandbox::new();
        let is_create = |request: &Request| request.path.contains("/containers/create");
        let proxy = EngineProxy::start(&sandbox, move |request| {
            is_create(request).then(|| std::thread::sleep(std::time::Duration::from_millis(600)));
            None
        });
        let started = sandbox.job("phases: [{run: 'true'}]").start("job.yml");
        eventually("the create call", || proxy.requests().iter().any(is_create));
        started.signal(signal);
        let run = started.wait().run;
        eventually("the watchdog's end", || {
            !command_lines().iter().any(|line| line.contains(&format!("jr-watchdog {run}")))
        });
        std::thread::sleep(std::time::Duration::from_secs(1));
        eventually("the cleanup", || sandbox.remains(&run).is_empty());
    }
}

#[test]
fn after_sigkill_everything_goes_unaided_and_the_record_says_so() {
    let sandbox = Sandbox::unprivileged();
    let spared = unique_seconds();
    let neighbour = Sandbox::new();
    let host_pids = format!("options: {}", Engine::sharing("--pid=host"));
    stubborn(&neighbour, &spared, &host_pids);
    let mut live = neighbour.start("job.yml");
    live.wait_for("ready\n");
    for (whole_group, container) in [(false, ""), (true, &host_pids)] {
        let seconds = unique_seconds();
        stubborn(&sandbox, &seconds, container);
        let mut started = sandbox.start("job.yml");
        assert_eq!((started.wait_for("ready\n"), sleepers(&seconds)).1, 1);
        if whole_group {
            started.signal_group(SIGKILL)
        } else {
            started.signal(SIGKILL)
        }
        let run = started.wait().run;
        eventually("the cleanup", || sleepers(&seconds) == 0 && sandbox.remains(&run).is_empty());
        let result = sandbox.result(&run);
        assert_eq!(json!([result["status"], result["phases"][0]["name"]]), json!(["cancelled", "first"]));
        assert!(result["reason"].as_str().unwrap().contains("killed"));
    }
    assert_eq!(sleepers(&spared), 1);
    live.signal(SIGTERM);
    live.finish().exits(130);
}

#[test]
fn a_kill_during_a_fetch_ends_git_and_removes_the_files() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    sandbox.tool("git", &format!("touch partial; sleep {seconds}"));
    let mut started = sandbox.job("sources: {s: {git: .}}\nphases: [{run: 'true'}]").start("job.yml");
    eventually("git", || sleepers(&seconds) == 1);
    started.wait_for("fetching").signal(SIGKILL);
    let run = started.wait().run;
    eventually("the cleanup", || sleepers(&seconds) == 0 && sandbox.remains(&run).is_empty());
}

#[test]
fn what_a_power_cut_leaves_is_swept_by_gc_or_the_next_run_and_nothing_else_is() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    sandbox.env("DOCKER_HOST", engine.address());
    // A container that only has our label, and one of another machine's run that has just been made.
    engine.docker("create --name theirs --label jobrun.run=0123456789ab test/busybox true");
    engine.docker("create --name jobrun-ba9876543210-0000-job0 --label jobrun.run=ba9876543210 test/busybox true");
    for sweeper in ["gc", "demo --image test/busybox"] {
        stubborn(&sandbox, &unique_seconds(), "");
        let mut started = sandbox.start("job.yml");
        let run = started.wait_for("ready\n").run_id().unwrap();
        sandbox.jobrun("gc").exits(0).never_says("removed");
        started.kill_with_children();
        engine.kill();
        drop(started);
        engine.up();
        if Engine::maps_ids() {
            // The job has no overlay there, so the engine removes all of it. A job with cards would leave a volume.
            engine.docker(&format!("volume create --label jobrun.run={run}"));
        }
        assert!(!engine.remains(&run).is_empty() && sandbox.result(&run).is_null());
        sandbox.jobrun(sweeper).exits(0).says(&run);
        assert_eq!([engine.remains(&run), sandbox.remains(&run)].concat(), [""; 0]);
        assert_eq!(sandbox.result(&run)["status"], "cancelled");
    }
    assert_eq!(engine.docker("ps -aq").lines().count(), 2);
}

#[test]
fn cleanup_goes_through_no_link_and_into_no_mount() {
    let sandbox = Sandbox::unprivileged();
    sandbox.sh("mkdir -p src/closed mounted linked; touch {src/closed,mounted,linked}/f; ln -s $PWD/linked src/link");
    sandbox.sh("chmod 555 src/closed; tar -C src -cf src.tar .; chmod -R 777 mounted linked");
    sandbox.job(
        "container: {image: test/full, options: '-v $BOX/mounted:/workspace/d/mounted'}\nsources: {s: {archive: src.tar}}\n\
         phases: [{run: 'ln -s $BOX/linked made; mkdir e; touch e/f; chmod 000 e/f e'}]",
    );
    sandbox.jobrun("job.yml").passes();
    assert_eq!(sandbox.sh("echo mounted/* linked/*"), "mounted/f linked/f");
}

#[test]
fn a_timeout_signals_no_other_process_even_with_the_hosts_pids_or_no_capabilities() {
    let host_pids = Engine::sharing("--pid=host");
    for container in [format!("options: {host_pids}"), format!("user: app, options: --cap-drop ALL {host_pids}")] {
        let sandbox = Sandbox::new();
        let ours = unique_seconds();
        let theirs = unique_seconds();
        sandbox.job(&format!(
            "container: {{image: test/full, {container}}}\nphases:
  - {{timeout: 6s, run: 'echo \"mark $(ulimit -x).\"; trap \"\" TERM; setsid sleep {ours} & wait'}}
  - {{when: always, run: '! ps -o args | grep \"sleep {ours}$\"'}}"
        ));
        let mut started = sandbox.start("job.yml");
        let output = started.wait_for(".\n").output();
        // Even a process with the very same mark is safe, since it is in another cgroup.
        let mark = output.split_once("mark ").unwrap().1.split_once('.').unwrap().0;
        // Where a rootless engine has no cgroups, only the mark tells jobs apart.
        let mark = if Engine::kind() == "28-rootless" { "123450000001" } else { mark };
        let other = docker(&format!("run -d --rm {host_pids} -u app --ulimit locks={mark} test/full sleep {theirs}"));
        assert_eq!(started.finish().ends("timed_out", 124, "").statuses(), ["timed_out", "passed"]);
        assert_eq!(sleepers(&theirs), 1);
        docker(&format!("kill {other}"));
    }
}

#[test]
fn the_container_ends_at_the_deadline_when_jobrun_hangs() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    let mut started =
        sandbox.job(&format!("timeout: 8s\nphases: [{{run: echo ready; sleep {seconds}}}]")).start("job.yml");
    let run = started.wait_for("ready\n").run_id().unwrap();
    started.signal(SIGSTOP);
    eventually("the container's end", || match Engine::kind().as_str() {
        // There the workspace has a name, so it stays until the cleanup.
        "podman" => docker(&format!("ps -aq -f label=jobrun.run={run}")).is_empty(),
        _ => Engine::shared().remains(&run).is_empty(),
    });
    assert_eq!(sleepers(&seconds), 0);
    started.signal(SIGCONT);
    started.finish().ends("timed_out", 124, "8s");
}

/// Every run of these tests ends with this look at the engine.
#[test]
fn the_check_for_leftovers_finds_a_container_a_volume_and_an_image() {
    let sandbox = Sandbox::new();
    // Another test's `gc` would remove them from the shared engine.
    let engine = Engine::private(&sandbox);
    let label = "jobrun.run=0123456789ab";
    let files = Engine::shared().path("busybox.tar");
    let commands = [
        format!("create --label {label} test/busybox true"),
        format!("volume create --label {label}"),
        format!("import -c 'LABEL {label}' {}", files.display()),
    ];
    for (made, command) in commands.iter().enumerate() {
        engine.docker(command);
        assert_eq!(engine.remains("0123456789ab").len(), made + 1, "{command}");
    }
    assert_eq!(engine.remains("ba9876543210"), [""; 0]);
}
