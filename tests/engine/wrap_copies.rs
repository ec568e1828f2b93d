//! Copies of one workflow, each with its own code, run at once under GitHub's real agent. Each must test its own code.
//!
//! The workflows have the habits of real projects' card jobs. `$CODE` stands for what a job has checked out.

use serde_json::{Value, json};

use crate::support::*;

const COPIES: usize = 8;

/// A machine with four cards.
struct Machine {
    engine: Engine,
    rack: Rack,
    registry: Registry,
    sandbox: Sandbox,
}

impl Machine {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        install_plugins(&sandbox);
        let rack = Rack::new(&sandbox);
        let registry = Registry::start(&sandbox);
        sandbox.write(".docker/config.json", registry::login(&registry.host).to_string());
        sandbox.env("IMAGE", format!("{}/team/image", registry.host));
        Self { engine: engine_with_gpus(&sandbox), rack, registry, sandbox }
    }

    /// A step that prints `tested CODE` says what it has found. `job` has all but the steps.
    fn run_copies(&self, flags: &str, job: Value, steps: &[&str]) {
        let sandbox = &self.sandbox;
        let start = |copy: usize| {
            let mut job = job.clone();
            job["env"] = json!({"CODE": format!("code-{copy}")});
            job["steps"] = steps
                .iter()
                .map(|step| json!({"run": step, "shell": if job["container"].is_null() { "bash" } else { "sh" }}))
                .collect();
            // The copies take their jobs together, whoever waits by then.
            let line =
                format!("touch ready-{copy}; until [ -e go ]; do sleep 0.05; done; exec {}", agent(sandbox, &[job]));
            sandbox.wrap(&format!("--agent {flags}"), &line)
        };
        let copies = Vec::from_iter((0..COPIES).map(start));
        eventually("the agents", || (0..COPIES).all(|copy| sandbox.path(&format!("ready-{copy}")).exists()));
        sandbox.write("go", "");
        for (copy, started) in copies.into_iter().enumerate() {
            within(std::time::Duration::from_secs(400), "the job's end", || {
                started.output().contains("the worker's exit status")
            });
            let ran = started.wait();
            let tested =
                Vec::from_iter(ran.exits(0).stdout.lines().filter_map(|line| line.trim_end().split_once("Z tested ")));
            assert!(!tested.is_empty() && tested.iter().all(|(_, code)| *code == format!("code-{copy}")), "{ran}");
        }
        let runs = sandbox.jobrun("runs --json").json();
        assert_eq!(Vec::from_iter(runs.as_array().unwrap().iter().map(|run| &run["status"])), ["passed"; COPIES]);
        assert_eq!((self.engine.everything(), sandbox.sh("ls home/work")), (Vec::new(), String::new()));
    }
}

#[test]
fn a_job_builds_an_image_under_a_fixed_tag_and_prunes() {
    let steps = [
        "docker rm -f test || true; docker image prune -af",
        r#"docker pull $IMAGE; echo $CODE >code; printf 'FROM %s\nCOPY code /' $IMAGE >Dockerfile; docker build -t test-image ."#,
        "docker run --name test --gpus all test-image sh -c 'sleep 1; echo tested $(cat /code)'",
        "docker rm -f test; docker rmi test-image; docker system prune -f",
    ];
    Machine::new().run_copies("", json!({}), &steps);
}

#[test]
fn a_job_makes_its_network_if_it_is_missing_and_stops_all_containers() {
    let steps = [
        "docker ps -q | xargs -r docker stop -t 0; docker container prune -f; docker network inspect ci >/dev/null || docker network create ci",
        r#"docker run -d --name box --network ci --gpus 2 -e CODE test/full sh -c 'echo $CODE >/tmp/index.html; httpd -h /tmp; sleep 600'
        until docker run --rm --network ci test/full wget -qO- box >page; do sleep 0.1; done; echo tested $(cat page)"#,
        "docker stop -t 0 $(docker ps -aq); docker rm box",
    ];
    Machine::new().run_copies("", json!({}), &steps);
}

#[test]
fn a_job_serves_on_a_port_that_it_computes_from_its_card() {
    let step = format!(
        r#"card=0; port=$(({} + card)); docker run --rm --network host --gpus device=$card -e CODE test/full sh -c "
        echo \$CODE >/tmp/index.html; httpd -p $port -h /tmp; sleep 1; echo tested \$(wget -qO- 127.0.0.1:$port)""#,
        free_port()
    );
    Machine::new().run_copies("", json!({}), &[&step]);
}

#[test]
fn a_job_on_the_machine_kills_old_servers_by_name() {
    let machine = Machine::new();
    let name = format!("server{}", fastrand::u16(..));
    let steps = [
        format!("pkill -9 -x {name} || true; cp /bin/sleep {name}; ./{name} 600 >/dev/null 2>&1 & echo $! >server.pid"),
        format!("sleep 2; kill -0 $(<server.pid); echo tested $CODE; pkill -9 -x {name}"),
    ];
    machine.run_copies(&format!("--devices {}:1", machine.rack.kind), json!({}), &[&steps[0], &steps[1]]);
}

#[test]
fn a_privileged_job_chooses_its_cards_inside() {
    let steps = [
        "docker rm -f box || true; echo $CODE >code; docker run -d -t --name box --privileged --network host --pid host -v $PWD:/work test/full bash",
        "docker exec box bash -c 'export VISIBLE=0,1; sleep 1; echo tested $(cat /work/code)'",
    ];
    Machine::new().run_copies("", json!({}), &steps);
}

#[test]
fn a_container_job_names_no_cards_and_uses_the_mounted_socket() {
    let machine = Machine::new();
    let image = format!("{}/team/cli", machine.registry.host);
    machine.sandbox.sh(&format!(
        "{}/scripts/test-image full docker | docker import - {image}; docker --config .docker push {image}",
        env!("CARGO_MANIFEST_DIR")
    ));
    let steps = [
        "[ $(echo $JOBRUN_DEVICES | tr , ' ' | wc -w) = 2 ]; docker system prune -f",
        "docker run -d --name helper -e CODE test/full sleep 600; sleep 1; echo tested $(docker exec helper sh -c 'echo $CODE')",
    ];
    machine.run_copies(&format!("--devices {}:2", machine.rack.kind), json!({"container": {"image": image}}), &steps);
}

#[test]
fn a_job_brings_up_a_compose_project_with_a_port_and_a_volume() {
    let port = free_port();
    let project = json!({
        "services": {
            "fill": {"image": "test/full", "command": "sh -c 'echo $CODE >/data/index.html'", "volumes": ["data:/data"]},
            "server": {
                "image": "test/full", "container_name": "server", "command": "httpd -f -h /data", "stop_grace_period": "0s",
                "volumes": ["data:/data"], "ports": [format!("127.0.0.1:{port}:80")], "gpus": [{"count": 1}],
            },
        },
        "volumes": {"data": {}},
    });
    let steps = [
        format!("cat >compose.yml <<'END'\n{project}\nEND\ndocker compose up -d"),
        format!("until curl -sf 127.0.0.1:{port} >page; do sleep 0.1; done; echo tested $(cat page)"),
        "echo tested $(docker compose run --rm -T fill wget -qO- server); docker compose down -v".into(),
    ];
    Machine::new().run_copies("", json!({}), &steps.each_ref().map(String::as_str));
}
