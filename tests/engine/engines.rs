//! Finding an engine, and saying why one cannot be reached.

use serde_json::json;

use crate::support::*;

const JOB: &str = "phases: [{run: 'true'}]";

#[test]
fn the_default_is_the_engine_that_the_docker_command_would_use() {
    let sandbox = Sandbox::new();
    let engine = Engine::shared();
    let tls = engine.path("tls").display().to_string();
    sandbox.env("DOCKER_HOST", "");
    let docker = |line: &str| stdout_of(&mut sandbox.program("docker".as_ref(), line));
    docker(&format!(
        "context create far --docker host=tcp://127.0.0.1:2376,ca={tls}/ca.pem,cert={tls}/cert.pem,key={tls}/key.pem"
    ));
    docker(&format!("context create near --docker host={}", engine.address()));
    docker("context use far");
    sandbox.run(JOB).passes().says("at tcp://127.0.0.1:2376");
    sandbox.env("DOCKER_CONTEXT", "near").run(JOB).passes().says("at unix://");
    sandbox.env("DOCKER_CONTEXT", "gone").run(JOB).faults("engine", "the Docker context `gone`");
    sandbox.env("DOCKER_HOST", "tcp://127.0.0.1:2376").env("DOCKER_TLS_VERIFY", "0").env("DOCKER_CERT_PATH", &tls);
    sandbox.run(JOB).passes();
}

#[test]
fn an_engine_that_cannot_be_trusted_or_reached_says_why() {
    let sandbox = Sandbox::new();
    let engine = Engine::shared();
    sandbox.sh(&format!("cp -r {} wrong; cp wrong/stranger.pem wrong/ca.pem", engine.path("tls").display()));
    let ssh = engine.over_ssh(&sandbox);
    for (runner, reason) in [
        (json!({"docker": "tcp://127.0.0.1:2376", "tls": "wrong"}), "UnknownIssuer"),
        (json!({"docker": "tcp://127.0.0.1:2376", "tls": "absent"}), "absent/ca.pem"),
        (json!({"docker": "tcp://127.0.0.1:1"}), "Connection refused"),
        (json!({"docker": "ssh://127.0.0.1:1"}), "Connection refused"),
        (json!({"docker": ssh.replace("root@", "stranger@")}), "Permission denied"),
        (json!({"docker": "ssh://-oProxyCommand=x"}), "no host"),
    ] {
        sandbox.config(&json!({"runners": {"far": runner}}).to_string()).run(JOB).faults("engine", reason);
    }
    sandbox.config("runners: {far: {docker: /var/run/docker.sock}}").run(JOB).is_refused("starts with unix://");
}

#[test]
fn the_host_is_used_only_when_it_is_named() {
    let sandbox = Sandbox::new();
    sandbox.env("DOCKER_HOST", "unix:///nowhere").run(JOB).faults("engine", "/nowhere");
    assert_eq!(sandbox.jobrun("job.yml --runner docker,host").passes().result["attempts"][1]["runner"], "host");
    sandbox.write("job.yml", "artifacts: ['*']\nphases: [{run: 'touch own; ln -s /etc/passwd link'}]");
    sandbox.jobrun("job.yml").is_refused("--runner host");
    sandbox.jobrun("check job.yml").exits(0);
    let ran = sandbox.jobrun("job.yml --runner docker,host");
    assert_eq!(ran.passes().never_says("runner: docker").says("link is left out").result["artifacts"], json!(["own"]));
}

#[test]
fn a_quiet_phase_survives_a_proxy_that_closes_idle_connections() {
    let sandbox = Sandbox::new();
    let balancer = LoadBalancer::before(&sandbox, Engine::shared().socket().to_str().unwrap());
    sandbox.env("DOCKER_HOST", format!("tcp://127.0.0.1:{}", balancer.port));
    sandbox.run(&LoadBalancer::quiet_phases()).passes().says("<background>");
}

#[test]
fn a_job_does_not_outlive_a_restart_of_an_engine_with_live_restore() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    let rack = Rack::new(&sandbox);
    let engine = Engine::configured(sandbox.root(), "28-live-restore", |_| {});
    sandbox.env("DOCKER_HOST", engine.address());
    let mut started =
        sandbox.job(&rack.job("count: all", &format!("phases: [{{run: sleep {seconds}}}]"))).start("job.yml");
    eventually("the phase", || sleepers(&seconds) == 1);
    started.wait_for("==>");
    engine.signal(nix::sys::signal::SIGKILL);
    let ran = started.wait();
    ran.faults("engine", "lost the engine");
    assert_eq!(sleepers(&seconds), 1);
    engine.restart();
    eventually("the job's end", || sleepers(&seconds) == 0 && engine.remains(&ran.run).is_empty());
}
