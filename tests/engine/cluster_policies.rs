//! Kubernetes as accelerator clusters run it: with other schedulers, queues, security policies and busy registries.

use serde_json::{Value, json};

use crate::support::*;

/// The stand-in for a scheduler does not count free cards, so these tests keep clear of those that others use up.
const OWN_CARDS: &str = "example.com/policy-tests";

fn kubectl(line: &str) -> String {
    Cluster::shared().kubectl(line)
}

fn create(sandbox: &Sandbox, object: &Value) {
    kubectl(&format!("create -f {}", sandbox.write("object.json", object.to_string()).display()));
}

/// A sandbox whose only runner is the cluster, with these settings added.
fn sandbox_with(settings: Value) -> Sandbox {
    let sandbox = Sandbox::on_cluster();
    let mut runner = json!({"kubeconfig": Cluster::shared().path("jobrun")});
    runner.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let kinds = json!({"cuda": {"resource": OWN_CARDS}});
    Cluster::shared().offer(OWN_CARDS);
    sandbox.config(&json!({"runners": {"cluster": {"kubernetes": runner}}, "device_kinds": kinds}).to_string());
    sandbox
}

fn only_one(kind: &str, started: &Started) -> Value {
    let line = format!("get {kind} -o json -l jobrun.run={}", started.run_id().unwrap());
    let list = || serde_json::from_str::<Value>(&kubectl(&line)).unwrap()["items"][0].clone();
    eventually(kind, || !list().is_null());
    list()
}

/// The test stands in for Volcano's scheduler.
#[test]
fn another_scheduler_gets_the_pod_with_its_labels_and_priority() {
    let sandbox = sandbox_with(json!({
        "scheduler_name": "volcano", "priority_class": "ci", "start_timeout": "8s",
        "labels": {"ring-controller.atlas": "ascend-910b"}, "annotations": {"scheduling.volcano.sh/queue-name": "ci"},
    }));
    kubectl("create priorityclass ci --value 7");
    let mut started = sandbox.job("devices: {kind: cuda}\nphases: [{run: ':'}]").start("job.yml");
    let pod = only_one("pods", started.wait_for("cluster:"));
    let (metadata, name) = (&pod["metadata"], pod["metadata"]["name"].as_str().unwrap());
    assert_eq!(json!([pod["spec"]["schedulerName"], pod["spec"]["priority"]]), json!(["volcano", 7]));
    assert_eq!(metadata["labels"]["ring-controller.atlas"], "ascend-910b");
    assert_eq!(metadata["annotations"]["scheduling.volcano.sh/queue-name"], "ci");
    let queued = json!({"status": {"conditions": [
        {"type": "PodScheduled", "status": "False", "message": "pod group is not ready, 1 Pending, 1 minAvailable"},
    ]}});
    kubectl(&format!("patch pod {name} --subresource status -p '{queued}'"));
    started.wait_for("pod group is not ready");
    // Time in the queue does not count against `start_timeout`.
    std::thread::sleep(std::time::Duration::from_secs(10));
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node"}});
    create(&sandbox, &binding);
    started.finish().passes();
}

/// The test stands in for a scheduler with dynamic resource allocation.
#[test]
fn a_pod_whose_claims_cannot_be_allocated_waits_for_cards() {
    let sandbox = sandbox_with(json!({"scheduler_name": "with-claims"}));
    let mut started = sandbox.job("devices: {kind: cuda, wait: 1s}\nphases: [{run: ':'}]").start("job.yml");
    let pod = only_one("pods", started.wait_for("cluster:"));
    let message = "0/1 nodes are available: 1 cannot allocate all claims. still not schedulable";
    let queued = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}});
    kubectl(&format!("patch pod {} --subresource status -p '{queued}'", pod["metadata"]["name"]));
    started.finish().faults("device", "(devices.wait)");
}

/// The test stands in for Kueue.
#[test]
fn a_job_in_a_kueue_queue_is_created_after_its_sources_and_waits_to_be_admitted() {
    let sandbox = sandbox_with(json!({"labels": {"kueue.x-k8s.io/queue-name": "team"}}));
    sandbox.job("sources: {s: {file: late, wait: 5m}}\ndevices: {kind: cuda, wait: 5m}\nphases: [{run: ':'}]");
    let mut started = sandbox.start("job.yml");
    started.wait_for("waiting for it");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(Cluster::shared().remains(&started.run_id().unwrap()), [""; 0]);
    sandbox.write("late", "");
    let job = only_one("jobs", started.wait_for("Kueue has not admitted the Job from the queue team"));
    assert_eq!(job["spec"]["suspend"], true);
    kubectl(&format!("patch job {} -p '{}'", job["metadata"]["name"], json!({"spec": {"suspend": false}})));
    started.finish().passes();
    sandbox.run("devices: {kind: cuda, wait: 3s}\nphases: [{run: ':'}]").faults("device", "Kueue has not admitted");
}

#[test]
fn a_job_that_needs_no_privileges_passes_the_restricted_policy() {
    let admin = Cluster::shared().path("admin");
    let sandbox = sandbox_with(json!({"namespace": "strict", "kubeconfig": admin}));
    kubectl("create namespace strict");
    kubectl("label namespace strict pod-security.kubernetes.io/enforce=restricted");
    eventually("the account", || kubectl("get serviceaccounts -n strict -o name").contains("default"));
    sandbox.write("src/file", "");
    let job = |container: &str| {
        format!(
            "container: {{image: test/full, {container}}}\nsources: {{s: {{path: src}}}}\ncaches: {{c: /cache}}
phases: [{{run: 'echo >>file; touch /cache/x; grep -E \"^(CapBnd|NoNewPrivs|Seccomp):\" /proc/self/status | xargs'}}]"
        )
    };
    let hardened = "CapBnd: 0000000000000000 NoNewPrivs: 1 Seccomp: 2";
    sandbox.run(&job("user: 1234")).passes().says(hardened).never_says("warning");
    sandbox.run(&job("user: root")).faults("engine", "a `container.user` that is not root");
    sandbox.run(&job("user: 1234, options: --cap-add SYS_PTRACE")).faults("engine", "SYS_PTRACE");

    let lenient = sandbox_with(json!({}));
    lenient.write("src/file", "");
    lenient.run(&job("user: 1234")).passes().says("NoNewPrivs: 0");
    let options = "--cap-drop ALL --security-opt no-new-privileges --security-opt seccomp=builtin";
    lenient.run(&job(&format!("user: 1234, options: {options}"))).passes().says(hardened);
}

#[test]
fn a_pull_that_fails_is_tried_three_times() {
    let sandbox = sandbox_with(json!({}));
    let registry = Server::start(|_| Reply::new(503, ""));
    let image = format!("{}/busy", registry.url.trim_start_matches("http://"));
    let ran = sandbox.run(&format!("container: {image}\nphases: [{{run: ':'}}]"));
    ran.faults("image", "503").says("waiting for the cluster: Failed to pull image");
    let asked = registry.requests().iter().filter(|request| request.path.contains("/manifests/")).count();
    assert!(asked >= 3, "{asked}");
}

#[test]
fn jobruns_own_labels_cannot_be_set() {
    sandbox_with(json!({"labels": {"jobrun.run": "x"}})).run("phases: [{run: ':'}]").is_refused("are jobrun's own");
}
