//! What is particular to Kubernetes. The rest is in `behaviour.rs`.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};

use crate::support::*;

/// A sandbox with the runners `cluster` and `docker`. `change` edits the config of the first.
fn sandbox_with(change: impl FnOnce(&mut Value)) -> Sandbox {
    let sandbox = Sandbox::on_cluster();
    let mut runner = Cluster::shared().runner();
    change(&mut runner);
    sandbox.config(&json!({"runners": {"cluster": runner, "docker": {"docker": ""}}}).to_string());
    sandbox
}

fn kubectl(line: &str) -> String {
    Cluster::shared().kubectl(line)
}

fn pod_of(started: &Started) -> String {
    kubectl(&format!("get pods -o name -l jobrun.run={}", started.run_id().unwrap())).replace("pod/", "")
}

const WAITS_IN_A_POD: &str = "phases: [{run: '[ -z \"$KUBERNETES_SERVICE_HOST\" ] || { echo ready; sleep 600; }'}]";

#[test]
fn ten_jobs_share_four_cards() {
    let sandbox = sandbox_with(|_| {});
    sandbox.sh("mkdir slots");
    sandbox.job(
        "container: {image: test/busybox, options: -v $BOX/slots:/slots}\ndevices: {kind: cuda}
phases: [{run: 'touch /slots/$JOBRUN_RUN_ID; sleep 1; [ $(ls /slots | wc -l) -le 4 ]; rm /slots/$JOBRUN_RUN_ID'}]",
    );
    let all: Vec<Started> = (0..10).map(|_| sandbox.start("job.yml --runner cluster")).collect();
    let all: Vec<Ran> = all.into_iter().map(Started::finish).collect();
    all.iter().for_each(|ran| assert!(ran.passes().result["device_seconds"].as_f64() > Some(1.0)));
    assert!(all.iter().any(|ran| ran.stdout.contains("Insufficient nvidia.com/gpu")));
}

#[test]
fn options_take_effect_and_no_secret_is_in_the_spec() {
    let sandbox =
        sandbox_with(|runner| runner["kubernetes"]["tolerations"] = json!([{"key": "k", "operator": "Exists"}]));
    sandbox.write("data/f", "shared");
    sandbox.write("src/own", "");
    sandbox.env("TOKEN", "hunter2-secret").job(
        r#"container:
  image: test/full
  user: 1234:44
  options: --shm-size=64m --memory=300m --cpus=0.5 --cap-drop=ALL -v $BOX/data:/data:ro -e 'A=$(B) $$' -e T=${{ host_env.TOKEN }} --add-host=db:10.0.0.9
sources: {s: {path: src}}
caches: {c: /cache}
secrets: [TOKEN]
env: {CPUS: "${{ host.cpus }}"}
phases:
  - run: |
      touch own /cache/x ~/y; touch /data/f || ls /var/run/secrets || :; grep db /etc/hosts; grep CapBnd /proc/self/status
      echo "<$(id -u):$(id -g) $(cat /data/f) $A $T $CPUS $NVIDIA_VISIBLE_DEVICES $(df -k /dev/shm | awk 'NR==2 {print $2}')>"; echo ready; sleep 600"#,
    );
    let mut started = sandbox.start("job.yml --runner cluster");
    started.wait_for("ready\n");
    let run = started.run_id().unwrap();
    let other = sandbox_with(|_| {});
    let spec = kubectl(&format!("get jobs,pods -o json -l jobrun.run={run}"));
    assert!(spec.contains("\"500m\"") && spec.contains("\"Exists\"") && !spec.contains("hunter2"), "{spec}");
    assert!(
        other
            .jobrun("ps --json")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .any(|seen| seen["run"] == run && seen["runner"] == "cluster")
    );
    other.jobrun("gc --runner cluster").exits(0).never_says(&run);
    other.jobrun(&format!("cancel {run}")).exits(0);
    let ran = started.finish();
    ran.ends("cancelled", 130, "jobrun cancel").says("<1234:44 shared $(B) $$ *** 1 void 65536>");
    ran.says("Read-only").says("secrets: No such").says("10.0.0.9").says("CapBnd:\t0000000000000000");
}

#[test]
fn caches_last_in_a_claim() {
    let sandbox = sandbox_with(|runner| runner["kubernetes"]["caches"] = json!({"claim": "caches"}));
    let spec = json!({"accessModes": ["ReadWriteMany"], "storageClassName": ""});
    let mut volume = spec.clone();
    let mut claim = spec;
    (volume["capacity"], volume["hostPath"]) =
        (json!({"storage": "1Gi"}), json!({"path": sandbox.write("volume/f", "").parent()}));
    claim["resources"] = json!({"requests": {"storage": "1Gi"}});
    claim["volumeName"] = "caches".into();
    for (kind, spec) in [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)] {
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "caches"}, "spec": spec});
        kubectl(&format!("create -f {}", sandbox.write("object.json", object.to_string()).display()));
    }
    sandbox.job("caches: {a: /a, b: /b}\nphases: [{run: 'echo >>/a/f; echo \"<$(wc -l </a/f)$(ls /b)>\"'}]");
    sandbox.jobrun("job.yml --runner cluster").passes().says("<1>");
    sandbox.jobrun("job.yml --runner cluster").passes().says("<2>");
}

#[test]
fn what_no_pod_can_do_is_refused_by_name_or_left_to_docker() {
    let sandbox = sandbox_with(|runner| runner["devices"] = json!({"corex": 8}));
    sandbox
        .job("container: {image: test/full, user: app, options: --ulimit nofile=99 -v named:/v}\nphases: [{run: ':'}]");
    sandbox.jobrun("job.yml --runner cluster").is_refused("--ulimit=nofile=99, --volume=named:/v, a user by name");
    sandbox.jobrun("job.yml").passes().says("skipping a runner").says("runner: docker");
    GitHub::start(&sandbox);
    let plan = sandbox.jobrun("ixuca --pr 1234 --dry-run --json").json();
    let pod = &plan["manifest"]["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        json!([pod["hostPID"], pod["hostNetwork"], container["securityContext"]["privileged"], container["resources"]]),
        json!([true, true, true, {"limits": {"iluvatar.com/gpu": "8"}}])
    );
    kubectl(&format!(
        "create --dry-run=server -f {}",
        sandbox.write("job.json", plan["manifest"].to_string()).display()
    ));
    sandbox_with(|_| {})
        .job("devices: {kind: cuda, count: all}\nphases: [{run: ':'}]")
        .jobrun("job.yml --runner cluster")
        .is_refused("say how many");
}

#[test]
fn a_pod_that_cannot_start_is_a_fault_that_says_why() {
    let sandbox = sandbox_with(|_| {});
    let run = |job: &str| sandbox.job(&format!("{job}\nphases: [{{run: ':'}}]")).jobrun("job.yml --runner cluster");
    let registry = Server::start(|_| Reply::new(404, ""));
    let absent = format!("{}/absent", registry.url.trim_start_matches("http://"));
    run(&format!("container: {absent}")).faults("image", &format!("cannot pull {absent}"));
    run("container: test/bash").faults("image", "cannot run /bin/sh");
    run("devices: {kind: cuda, count: 5, wait: 3s}").faults("device", "Insufficient nvidia.com/gpu");
    let unbound = sandbox_with(|runner| {
        runner["kubernetes"]["caches"] = json!({"claim": "absent"});
        runner["kubernetes"]["start_timeout"] = "3s".into();
    });
    unbound
        .job("caches: {c: /c}\ndevices: {kind: cuda}\nphases: [{run: ':'}]")
        .jobrun("job.yml --runner cluster")
        .faults("engine", "\"absent\" not found");
    let refusing = sandbox_with(|runner| runner["kubernetes"]["service_account"] = "nobody".into());
    refusing.run("phases: [{run: ':'}]").passes().says("refuses the pod").says("falling back to docker");
}

#[test]
fn a_pod_that_is_evicted_or_deleted_falls_back_to_docker() {
    let sandbox = sandbox_with(|_| {});
    for reason in ["the pod was evicted", "the pod was deleted"] {
        let mut started = sandbox.job(WAITS_IN_A_POD).start("job.yml");
        let pod = pod_of(started.wait_for("ready\n"));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let eviction = sandbox.write("eviction.json", eviction.to_string());
        kubectl(&match reason.ends_with("evicted") {
            true => format!("create --raw /api/v1/namespaces/ci/pods/{pod}/eviction -f {}", eviction.display()),
            false => format!("delete pod {pod} --wait=false"),
        });
        started.finish().passes().says(&format!("fault (engine): {reason}")).says("runner: docker");
    }
}

#[test]
fn a_job_outlasts_an_api_server_that_takes_no_new_connection_for_a_while() {
    let sandbox = sandbox_with(|runner| runner["kubernetes"]["kubeconfig"] = "relayed".into());
    let port = free_port();
    let direct = std::fs::read_to_string(Cluster::shared().path("jobrun")).unwrap();
    sandbox.write("relayed", direct.replace("10.77.0.1:6443", &format!("127.0.0.1:{port}")));
    // While the file `drops` has lines, each new connection takes one and is closed.
    sandbox.tool("relay", "if [ -s drops ]; then sed -i 1d drops; else exec busybox nc 127.0.0.1 6443; fi");
    let relay = sandbox.spawn(sandbox.program("busybox".as_ref(), &format!("nc -ll -p {port} -e bin/relay")));
    eventually("the relay", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    sandbox.job("phases: [{run: echo ready; sleep 1}, {each: [a, b, c, d], max_parallel: 4, run: sleep 1}]");
    let mut started = sandbox.start("job.yml --runner cluster");
    started.wait_for("ready\n");
    sandbox.write("drops", "\n\n\n");
    started.finish().passes();
    assert_eq!(sandbox.read("drops"), "");
    relay.signal_group(SIGKILL);
}

#[test]
fn a_lost_api_server_takes_the_pod_and_a_lost_engine_leads_to_the_cluster() {
    let sandbox = sandbox_with(|runner| runner["kubernetes"]["kubeconfig"] = "relayed".into());
    let port = free_port();
    let direct = std::fs::read_to_string(Cluster::shared().path("jobrun")).unwrap();
    sandbox.write("relayed", direct.replace("10.77.0.1:6443", &format!("127.0.0.1:{port}")));
    let mut relay =
        sandbox.spawn(sandbox.program("busybox".as_ref(), &format!("nc -ll -p {port} -e busybox nc 127.0.0.1 6443")));
    eventually("the relay", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut started = sandbox.job(WAITS_IN_A_POD).start("job.yml");
    started.wait_for("ready\n");
    relay.wait_for("").signal_group(SIGKILL);
    started.finish().passes().says("runner cluster: fault (engine)").says("runner: docker");
    let sandbox = sandbox_with(|_| {});
    sandbox.env("DOCKER_HOST", "unix:///nowhere").job("phases: [{run: 'echo \"<$KUBERNETES_SERVICE_PORT>\"'}]");
    sandbox.jobrun("job.yml --runner docker,cluster").passes().says("falling back to cluster").says("<443>");
}

#[test]
fn a_pending_job_goes_with_its_owner_or_with_gc_and_a_running_one_needs_no_help() {
    let sandbox = sandbox_with(|_| {});
    sandbox.job("devices: {kind: cuda, count: 5}\nphases: [{run: ':'}]");
    for signal in [Some(SIGTERM), Some(SIGKILL), None] {
        let mut started = sandbox.start("job.yml --runner cluster");
        started.wait_for("Insufficient");
        assert_eq!(sandbox.remains(&started.run_id().unwrap()).len(), 3, "a Job, a pod and a work directory");
        signal.map_or_else(|| started.kill_with_children(), |signal| started.signal(signal));
        let run = started.wait().run;
        if signal.is_none() {
            sandbox.jobrun("gc --runner cluster").exits(0).says(&format!("run {run}: removed 1"));
        }
        eventually("the cleanup", || sandbox.remains(&run).is_empty());
    }
    let mut started = sandbox.job(WAITS_IN_A_POD).start("job.yml");
    started.wait_for("ready\n").kill_with_children();
    let run = started.wait().run;
    eventually("the pod's end", || Cluster::shared().remains(&run).is_empty());
}

#[test]
fn doctor_and_a_run_name_the_rights_that_are_missing() {
    let sandbox = sandbox_with(|_| {});
    sandbox.jobrun("doctor --runner cluster").exits(0).says("all that jobrun needs");
    let sandbox = sandbox_with(|runner| runner["kubernetes"]["namespace"] = "default".into());
    sandbox.jobrun("doctor --runner cluster").exits(125).says("may not create jobs").says("create pods/exec");
    sandbox.job(WAITS_IN_A_POD).jobrun("job.yml --runner cluster").faults("engine", "cannot create resource");
}

#[test]
fn it_uses_the_account_of_its_own_pod_and_tells_a_kill_for_memory() {
    let sandbox = sandbox_with(|runner| runner["kubernetes"] = json!({}));
    let cluster = Cluster::shared().path("").display().to_string();
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    sandbox.tool("in-pod", &format!(
        "mount -t tmpfs none /var/run; mkdir -p {account}; cp {cluster}/token {account}; cp {cluster}/cert.pem {account}/ca.crt; printf ci >{account}/namespace; exec \"$@\""
    ));
    sandbox
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", 6443)
        .through("unshare --mount in-pod");
    sandbox.job("container: {image: test/busybox, options: --memory=30m}\nphases: [{run: tail /dev/zero}]");
    sandbox.jobrun("job.yml --runner cluster").ends("failed", 137, "lack of memory (the limit is 30 MiB)");
}

#[test]
fn a_quiet_phase_survives_a_load_balancer_that_closes_idle_connections() {
    let sandbox = sandbox_with(|runner| runner["kubernetes"]["kubeconfig"] = "balanced".into());
    let balancer = LoadBalancer::before(&sandbox, "127.0.0.1:6443");
    let direct = std::fs::read_to_string(Cluster::shared().path("jobrun")).unwrap();
    sandbox.write("balanced", direct.replace("10.77.0.1:6443", &format!("127.0.0.1:{}", balancer.port)));
    sandbox.job(&LoadBalancer::quiet_phases()).jobrun("job.yml --runner cluster").passes().says("<background>");
}
