//! GitHub's real runner agent, with `scripts/real-agent` in GitHub's place: under `jobrun wrap --agent`, and with jobrun as a step.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::support::*;

/// What the engine has told NVIDIA's hook.
const GPUS_OF_CONTAINER: &str = r#"$(tr "\0" "\n" </proc/1/environ | sed -n s/^NVIDIA_VISIBLE_DEVICES=//p)"#;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Workflow {
    /// Its steps call `docker run`, `exec`, `stop` and `rm`, with the flags of Paddle's.
    DockerSteps,
    ContainerWithGpus,
    /// It runs straight on the machine, under `--devices`.
    OnTheMachine,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum End {
    Pass,
    Fail,
    Cancel,
    KillWorker,
}

/// A machine with four cards, of which the first is somebody else's.
struct Machine {
    engine: Engine,
    rack: Rack,
    registry: Registry,
    seconds: String,
    sandbox: Sandbox,
}

fn worker_of(started: &Started) -> Pid {
    let output = started.output();
    // That is its id in the agent's PID namespace.
    let told = output.rsplit("the worker is process ").next().unwrap().lines().next().unwrap();
    let is_worker = |process: &Pid| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.split('\t').next_back() == Some(told))
    };
    let mut below = vec![started.pid()];
    loop {
        let process = below.pop().expect("the worker is below the command");
        if is_worker(&process) {
            return process;
        }
        let children = std::process::Command::new("pgrep").args(["-P", &process.to_string()]).output().unwrap().stdout;
        below.extend(String::from_utf8(children).unwrap().lines().map(|id| Pid::from_raw(id.parse().unwrap())));
    }
}

/// As GitHub's "cancel" button does.
///
/// Any thread of the listener may get a signal. This one goes to a thread that is not the first, so it is always the hard case.
fn cancel_job(started: &Started) {
    let listener = stdout_of(std::process::Command::new("ps").args(["-o", "ppid=", &worker_of(started).to_string()]));
    let threads = stdout_of(std::process::Command::new("ps").args(["-L", "-o", "tid=", &listener]));
    let server = threads.split_whitespace().nth(1).unwrap();
    kill(Pid::from_raw(server.parse().unwrap()), Signal::SIGINT).unwrap();
}

impl Machine {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let rack = Rack::new(&sandbox);
        sandbox.write("rack/busy0", "");
        let registry = Registry::start(&sandbox);
        sandbox.write(".docker/config.json", registry::login(&registry.host).to_string());
        Self { engine: engine_with_gpus(&sandbox), rack, registry, seconds: unique_seconds(), sandbox }
    }

    fn start(&self, flags: &str, jobs: &[Value]) -> Started<'_> {
        let line = format!("wrap --agent {flags} -- {}", agent(&self.sandbox, jobs));
        self.sandbox.spawn_with_one_output(self.sandbox.command(&line))
    }

    fn container_job(&self, gpus: &str, test: &str) -> Value {
        let container =
            json!({"image": format!("{}/team/image", self.registry.host), "options": format!("--gpus {gpus}")});
        json!({"name": "gpu", "container": container, "steps": [{"run": format!("exec sh -c '{test}'"), "shell": "sh"}]})
    }

    /// `test` has no single quote.
    fn job(&self, workflow: Workflow, test: &str) -> Value {
        let run = "docker run --network host --privileged --cap-add=ALL --pid=host --shm-size=128G -d -t --name box \
            -v /dev:/dev -v $GITHUB_WORKSPACE:/paddle -e PR_ID -w /paddle test/full /bin/bash";
        match workflow {
            Workflow::ContainerWithGpus => self.container_job("device=0", test),
            Workflow::OnTheMachine => json!({"name": "gpu", "steps": [{"run": format!("exec sh -c '{test}'")}]}),
            Workflow::DockerSteps => json!({"name": "gpu", "steps": [
                {"run": run},
                {"run": format!("exec docker exec -t box /bin/bash -c '{test}'")},
                {"run": "docker stop -t 1 box || true; docker rm box || true", "if": "always()"},
            ]}),
        }
    }

    fn runs(&self) -> Vec<Value> {
        self.sandbox.jobrun("runs --json").json().as_array().unwrap().iter().rev().cloned().collect()
    }

    fn check_is_clean(&self, ran: &Ran) {
        assert_eq!((self.engine.everything(), sleepers(&self.seconds)), (Vec::new(), 0), "{ran}");
        assert_eq!(self.sandbox.sh("ls home/work"), "", "{ran}");
    }

    fn check(&self, workflow: Workflow, end: End) {
        let last = match end {
            End::Pass => "true".into(),
            End::Fail => "exit 8".into(),
            End::Cancel | End::KillWorker => format!("exec sleep {}", self.seconds),
        };
        let job = self.job(workflow, &format!("echo \"<$JOBRUN_DEVICES|{GPUS_OF_CONTAINER}$VISIBLE>\"; {last}"));
        let flags =
            if workflow == Workflow::OnTheMachine { format!("--devices {}:2", self.rack.kind) } else { String::new() };
        let started = self.start(&flags, &[job]);
        if let End::Cancel | End::KillWorker = end {
            eventually("the test step", || command_lines().contains(&format!("sleep {} ", self.seconds)));
            if end == End::Cancel { cancel_job(&started) } else { kill(worker_of(&started), Signal::SIGKILL).unwrap() }
        }
        let ran = started.wait();
        let cards = match workflow {
            Workflow::DockerSteps => "1,2,3",
            Workflow::ContainerWithGpus => "1",
            Workflow::OnTheMachine => "1,2",
        };
        let (code, status) = match end {
            End::Pass => (0, "passed"),
            End::Fail => (1, "failed"),
            End::Cancel => (130, "cancelled"),
            End::KillWorker => (125, "cancelled"),
        };
        ran.exits(code);
        if end != End::KillWorker {
            ran.says(&format!("<{cards}|{cards}>"));
        }
        let run = self.runs().pop().unwrap();
        let seen = ["status", "job", "repo", "pr", "devices"].map(|field| run[field].clone());
        assert_eq!(json!(seen), json!([status, "gpu", "owner/repo", 1234, Vec::from_iter(cards.split(','))]), "{ran}");
        self.check_is_clean(&ran);
    }
}

#[test]
fn each_workflow_gets_leased_cards_and_leaves_nothing() {
    let machine = Machine::new();
    machine.check(Workflow::DockerSteps, End::KillWorker);
    machine.check(Workflow::ContainerWithGpus, End::Fail);
    machine.check(Workflow::OnTheMachine, End::Cancel);
}

#[test]
fn every_workflow_with_every_end() {
    let machine = Machine::new();
    for workflow in [Workflow::DockerSteps, Workflow::ContainerWithGpus, Workflow::OnTheMachine] {
        for end in [End::Pass, End::Fail, End::Cancel, End::KillWorker] {
            machine.check(workflow, end);
        }
    }
}

#[test]
fn each_job_is_a_run_and_a_cancelled_wait_takes_nothing() {
    let machine = Machine::new();
    for hook in ["STARTED", "COMPLETED"] {
        let script =
            machine.sandbox.write(&format!("{hook}.sh"), format!("echo own hook {hook}; docker create test/full true"));
        machine.sandbox.env(&format!("ACTIONS_RUNNER_HOOK_JOB_{hook}"), script.display());
    }
    let mut started = machine
        .start("", &[machine.container_job("4", "echo started"), json!({"name": "next", "steps": [{"run": "true"}]})]);
    started.wait_for("waiting for 4");
    cancel_job(&started);
    let ran = started.wait();
    // The agent puts the time before each line of a step's log.
    ran.exits(0)
        .says("##[warning]jobrun: the job was cancelled, and ")
        .says("Z jobrun: devices: waiting for 4 of the")
        .says("Z own hook STARTED")
        .says("Z own hook COMPLETED");
    let runs = Vec::from_iter(machine.runs().iter().map(|run| json!([run["job"], run["status"], run["leases"]])));
    assert_eq!(runs, [json!(["gpu", "cancelled", []]), json!(["next", "passed", []])], "{ran}");
    machine.check_is_clean(&ran);
}

#[test]
fn a_stopped_service_a_killed_jobrun_and_a_cancel_of_the_run_end_the_job() {
    let machine = Machine::new();
    let step = format!("docker run -d --gpus 1 test/full sleep {}; exec sleep 600", machine.seconds);
    for way in ["stop", "kill", "cancel"] {
        let started = machine.start("", &[json!({"steps": [{"run": step}]})]);
        eventually("the container", || command_lines().contains(&format!("sleep {} ", machine.seconds)));
        let worker = worker_of(&started);
        match way {
            "stop" => started.signal(Signal::SIGTERM),
            "kill" => started.signal(Signal::SIGKILL),
            _ => _ = machine.sandbox.jobrun("cancel last").exits(0),
        }
        let ran = started.wait();
        eventually("the cleanup", || {
            machine.engine.everything().is_empty() && machine.sandbox.sh("ls home/work").is_empty()
        });
        eventually("the worker's end", || kill(worker, None).is_err());
        assert_ne!(machine.runs().pop().unwrap()["status"], "passed", "{way}: {ran}");
        if way == "cancel" {
            ran.says("##[error]jobrun ends this job: cancelled by");
        }
    }
}

#[test]
fn a_step_that_times_out_in_the_queue_or_is_refused_cards_is_the_machines_fault() {
    let machine = Machine::new();
    let job = |step: Value| json!({"steps": [step]});
    let jobs = [
        job(json!({"run": "docker run --gpus 4 test/full true", "timeout-minutes": 1})),
        job(json!({"run": "docker run --gpus 5 test/full true"})),
        json!({"steps": [{"run": "docker run --gpus 5 test/full true || true"}, {"run": "sleep 1"}, {"run": "false"}]}),
    ];
    let ran = machine.start("", &jobs).wait();
    ran.says("##[error]jobrun: this is the machine's fault: a step ran past its timeout-minutes");
    let runs = Vec::from_iter(machine.runs().iter().map(|run| json!([run["status"], run["fault"]])));
    assert_eq!(runs, [json!(["fault", "device"]), json!(["fault", "device"]), json!(["failed", null])], "{ran}");
}

#[test]
fn a_job_that_is_cancelled_in_the_start_hook_leaves_the_queue() {
    let machine = Machine::new();
    let mut started =
        machine.start(&format!("--devices {}:4", machine.rack.kind), &[json!({"steps": [{"run": "true"}]})]);
    started.wait_for("waiting for 4");
    cancel_job(&started);
    let ran = started.wait();
    assert_eq!(machine.runs()[0]["status"], "cancelled", "{ran}");
}

#[test]
fn a_job_knows_its_run_and_no_process_of_it_lives_on_in_the_next() {
    let machine = Machine::new();
    let seconds = &machine.seconds;
    let first = format!("echo \"<$JOBRUN_RUN_ID>\"; env -i setsid sleep {seconds} >/dev/null 2>&1 &");
    let steps = [first, format!("! pgrep -fx 'sleep {seconds}'")];
    let ran = machine.start("", &steps.map(|step| json!({"steps": [{"run": step}]}))).wait();
    ran.exits(0).says(&format!("Z <{}>", machine.runs()[0]["run"].as_str().unwrap()));
}

#[test]
fn a_stop_of_the_real_run_sh_cancels_the_job_and_fails_no_step() {
    let machine = Machine::new();
    let sandbox = &machine.sandbox;
    let job = json!({"steps": [{"run": format!("sleep {}", machine.seconds)}]});
    let real = conda_tool("lib/actions-runner");
    sandbox.sh(&format!(
        "mkdir -p agent/bin; cp {0}/run.sh {0}/run-helper.sh.template agent; chmod +x agent/run*",
        real.display()
    ));
    // The stand-in takes the listener's place, and its name.
    let listener = agent(sandbox, &[job]).replacen("/usr/bin/python3", "exec -a $0 /usr/bin/python3", 1);
    sandbox.write("agent/bin/Runner.Listener", format!("#!/bin/bash\n{listener}"));
    sandbox.sh("chmod +x agent/bin/Runner.Listener");
    sandbox.env("RUNNER_ALLOW_RUNASROOT", 1);
    let started = sandbox.spawn_with_one_output(sandbox.command("wrap --agent -- agent/run.sh"));
    eventually("the step", || sleepers(&machine.seconds) == 1);
    started.signal(Signal::SIGTERM);
    let ran = started.wait();
    ran.says("The operation was canceled").never_says("exit code 143");
    assert_eq!(machine.runs()[0]["status"], "cancelled", "{ran}");
    machine.check_is_clean(&ran);
}

#[test]
fn the_action_gives_outputs_and_a_summary_in_which_the_agent_can_mask() {
    let sandbox = Sandbox::new();
    sandbox.tool("jobrun", &format!("exec {} \"$@\"", binary()));
    sandbox.job("env: {EARLIER: '${{ host_env.EARLIER }}'}
phases: [{run: 'echo wheel=w.whl >>$JOBRUN_OUTPUT'}, {run: 'echo ::add-mask::own_Secret:2; echo own_Secret:2 $EARLIER shown; exit 8'}]");
    let prepare = format!(
        "mkdir -p jobrun/scripts; cp {0}/action.yml jobrun; cp {0}/scripts/action jobrun/scripts
        value=ghs_Secret:1; echo ::add-mask::$value; echo EARLIER=$value >>$GITHUB_ENV",
        env!("CARGO_MANIFEST_DIR")
    );
    let action = |id: &str, args: &str| json!({"id": id, "uses": "./jobrun", "continue-on-error": true, "with": {"job": sandbox.path("job.yml"), "args": args}});
    let show =
        "echo '<${{ steps.gate.outputs.status }} ${{ steps.job.outputs.exit_code }} ${{ steps.job.outputs.outputs }}>'";
    let steps = json!([{"run": prepare}, action("gate", "--gate"), action("job", ""), {"run": show}]);
    let ran = sandbox
        .spawn_with_one_output(sandbox.program("env".as_ref(), &agent(&sandbox, &[json!({"steps": steps})])))
        .wait();
    ran.exits(0).says(r#"Z <passed 8 {"wheel":"w.whl"}>"#).says("##[error]job failed");
    let summaries = sandbox.read("verdict.json").parse::<Value>().unwrap()["summaries"].to_string();
    assert!(summaries.contains("*** *** shown") && !summaries.contains("Secret"), "{summaries}");
}

#[test]
fn a_job_deep_in_a_steps_scripts_notices_a_cancel_at_once_and_a_dead_worker() {
    for (end, reason) in [(End::Cancel, "the agent has cancelled the step"), (End::KillWorker, "worker has ended")] {
        let sandbox = Sandbox::new();
        let seconds = unique_seconds();
        sandbox.job(&format!("phases: [{{run: sleep {seconds}}}]"));
        let script = sandbox.write("script.sh", format!("{} {}; true", binary(), sandbox.path("job.yml").display()));
        let job = json!({"steps": [{"run": format!("bash {}; true", script.display())}]});
        let started = sandbox.spawn_with_one_output(sandbox.program("env".as_ref(), &agent(&sandbox, &[job])));
        eventually("the phase", || sleepers(&seconds) > 0);
        if end == End::Cancel {
            cancel_job(&started)
        } else {
            kill(worker_of(&started), Signal::SIGKILL).unwrap()
        }
        started.wait();
        let run = sandbox.sh("ls home/runs");
        eventually("the cleanup", || sandbox.remains(&run).is_empty());
        assert!(sandbox.result(&run)["reason"].to_string().contains(reason), "{}", sandbox.result(&run));
    }
}
