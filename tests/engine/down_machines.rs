//! A config in which some machines are down: one refuses connections, and two accept them and never answer.

use std::net::TcpListener;

use serde_json::json;

use crate::support::*;

struct FleetWithOutages {
    /// The runner `here`. It comes last in the config.
    engine: Engine,
    rack: Rack,
    silent: [TcpListener; 2],
}

impl FleetWithOutages {
    /// `limits.idle` is longer than a test waits. So a command that gives a silent runner that long fails the test.
    fn start(sandbox: &Sandbox) -> Self {
        let silent = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let fleet = Self { engine: Engine::private(sandbox), rack: Rack::new(sandbox), silent };
        let mut config = fleet.rack.config();
        config["limits"] = json!({"idle": "10m"});
        config["runners"] = json!({
            "silent-1": {"docker": fleet.silent_address(0)},
            "silent-2": {"docker": fleet.silent_address(1)},
            "refusing": {"docker": "tcp://127.0.0.1:1"},
            "here": {"docker": fleet.engine.address(), "devices": {&fleet.rack.kind: "all"}},
        });
        sandbox.config(&config.to_string());
        sandbox.sh(&format!("mkdir -p bin; ln -s {} bin/jobrun", binary()));
        fleet
    }

    fn silent_address(&self, index: usize) -> String {
        format!("tcp://{}", self.silent[index].local_addr().unwrap())
    }

    fn was_a_silent_one_asked(&self) -> bool {
        self.silent.iter().any(|listener| listener.set_nonblocking(true).is_ok() && listener.accept().is_ok())
    }
}

#[track_caller]
fn names_those_that_are_down(ran: &Ran) {
    for runner in ["silent-1", "silent-2", "refusing"] {
        assert!(ran.stderr.contains(runner), "{runner} is not named: {ran}");
    }
    assert!(!ran.stderr.contains(" here"), "{ran}");
}

#[test]
fn the_manuals_hook_and_timer_depend_only_on_the_machines_own_engine() {
    let sandbox = Sandbox::new();
    let fleet = FleetWithOutages::start(&sandbox);
    let top = env!("CARGO_MANIFEST_DIR");
    let shell = |line: &str| sandbox.spawn(sandbox.program("sh".as_ref(), line)).wait();
    let hook = format!("{top}/examples/machine/job-started.sh");
    let hook_without_flags = "-ec 'jobrun gc; jobrun doctor'";
    let timer = sandbox.sh(&format!("sed -n 's,^ExecStart=/usr/bin/jobrun ,,p' {top}/packaging/jobrun-gc.service"));

    shell(&hook).exits(0).says("runner here").never_says("silent");
    assert!(!fleet.was_a_silent_one_asked());
    names_those_that_are_down(shell(hook_without_flags).exits(0).says("runner silent-2\n  failed"));
    names_those_that_are_down(sandbox.jobrun(&timer).exits(0));
    for command in ["doctor", "gc"] {
        sandbox.jobrun(&format!("{command} --runner here,refusing")).exits(125);
    }

    fleet.engine.kill();
    shell(&hook).exits(125);
    sandbox.jobrun("doctor --local").exits(125);
    // Another machine that works is no excuse.
    let runners = json!({"far": {"docker": "tcp://127.0.0.1:2376", "tls": Engine::shared().path("tls")}, "here": {"docker": fleet.engine.address()}});
    sandbox.config(&json!({"runners": runners}).to_string());
    sandbox.jobrun("doctor").exits(125).says("runner far\n  ok").says("runner here\n  failed");
}

#[test]
fn a_machine_without_a_runner_of_its_own_fails_when_all_others_do() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    // This stands in for the way to two other machines, of which only `gpu-1` works.
    let dial = format!("exec docker -H {} system dial-stdio", engine.address());
    sandbox.tool("ssh", &format!(r#"case "$*" in *" gpu-1.invalid "*) {dial} ;; *) exit 255 ;; esac"#));
    sandbox.config("runners: {a: {docker: 'ssh://gpu-1.invalid'}, b: {docker: 'ssh://gpu-2.invalid'}}");
    let commands = ["doctor --local", "gc --local", "doctor", "gc"];
    commands.iter().for_each(|line| _ = sandbox.jobrun(line).exits(0));
    engine.kill();
    commands.iter().for_each(|line| _ = sandbox.jobrun(line).exits(125));
}

#[test]
fn ps_devices_cancel_and_wrap_work_on_the_healthy_machine() {
    let sandbox = Sandbox::new();
    let fleet = FleetWithOutages::start(&sandbox);
    sandbox.wrap("", "docker run --rm --pull never test/busybox echo '<wrapped>'").wait().passes().says("<wrapped>");

    // Another user's run without cards is known only to the engine.
    let other = Sandbox::new();
    other.env("DOCKER_HOST", fleet.engine.address()).job("phases: [{run: echo ready; sleep 600}]");
    let mut started = other.start("job.yml");
    let run = started.wait_for("ready\n").run_id().unwrap();
    let [ps, devices] = ["ps", "devices"].map(|line| sandbox.start(line));
    names_those_that_are_down(ps.wait().exits(125).says(&format!("{run}  here")));
    names_those_that_are_down(devices.wait().exits(125).says(&format!("{} on here", fleet.rack.kind)));
    sandbox.jobrun(&format!("cancel {run}")).exits(0);
    started.wait().ends("cancelled", 130, "");

    sandbox.config(&json!({"runners": {"refusing": {"docker": "tcp://127.0.0.1:1"}}}).to_string());
    let unknown = sandbox.jobrun("cancel abcdef");
    assert!(unknown.exits(125).stderr.contains("it may be on refusing"), "{unknown}");
}

#[test]
fn runs_that_died_on_a_silent_machine_hold_up_neither_the_hook_nor_the_sweep() {
    let sandbox = Sandbox::new();
    let fleet = FleetWithOutages::start(&sandbox);
    sandbox.job("phases: [{run: echo ready; sleep 600}]");
    let mut dying = [(); 2].map(|()| sandbox.start("job.yml --runner here"));
    let runs = dying.each_mut().map(|started| started.wait_for("ready\n").run_id().unwrap());
    for started in dying {
        started.kill_with_children();
        started.wait();
    }
    let (here, silent) = (fleet.engine.address(), fleet.silent_address(0));
    sandbox.sh(&format!("grep -rlF {here} home/work/*/journal* | xargs sed -i 's,{here},{silent},g'"));
    let swept = sandbox.jobrun("gc --local");
    for run in runs {
        swept.exits(0).says(&format!("run {run}: removed its work directory"));
    }
    assert!(fleet.was_a_silent_one_asked());
}
