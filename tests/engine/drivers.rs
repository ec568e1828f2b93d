//! NVIDIA's driver in every phase and by every route, with the real `nvidia-smi`.

use serde_json::json;

use crate::support::*;

const UUIDS: [&str; 2] = ["GPU-00000000-0000-0000-0000-000000000000", "GPU-00000000-0000-0000-0000-000000000001"];

/// Prints whether the library loads, the cards' nodes, how many cards `nvidia-smi` lists, and any empty driver files.
const LOOK: &str = r#"echo "<$(app 2>&1)|$(cd /dev; echo nvidia[0-9])|$(nvidia-smi -L | grep -c UUID)|$(find /usr /lib -type f -size 0)>""#;

fn three_phases(sandbox: &Sandbox, count: u32) {
    let phases = [false, true, false].map(|needs| json!({"needs_devices": needs, "run": LOOK}));
    let job = json!({"container": CUDA_IMAGE, "devices": {"kind": "cuda", "count": count}, "phases": phases});
    sandbox.write("job.yml", job.to_string());
}

fn seen(ran: &Ran) -> Vec<&str> {
    ran.passes().stdout.lines().filter(|line| line.starts_with('<')).collect()
}

#[track_caller]
fn has_the_driver_throughout(sandbox: &Sandbox, route: &str) -> Ran {
    three_phases(sandbox, 1);
    let ran = sandbox.jobrun("job.yml");
    assert_eq!(seen(&ran), ["<loads|nvidia[0-9]|0|>", "<loads|nvidia1|1|>", "<loads|nvidia[0-9]|0|>"], "{ran}");
    ran.says(&format!("the container gets them {route}"));
    ran
}

#[test]
fn the_driver_loads_before_under_and_after_a_lease_whatever_the_cdi_spec_calls_the_cards() {
    let sandbox = Sandbox::new();
    let host = NvidiaHost::start(&sandbox, "28-containerd", false);
    for names in [["0", "1"], UUIDS] {
        host.install_spec(&host.cdi_spec(&sandbox, "nvidia.com/gpu", names));
        has_the_driver_throughout(&sandbox, "by CDI").never_says("warning");
    }
    host.install_spec(&host.cdi_spec(&sandbox, "k8s.device-plugin.nvidia.com/gpu", ["0", "1"]));
    has_the_driver_throughout(&sandbox, "as plain device nodes").never_says("CDI");
    sandbox.jobrun("doctor").says("containers get them as plain device nodes");

    three_phases(&sandbox, 0);
    assert_eq!(seen(&sandbox.jobrun("job.yml")), ["<loads|nvidia[0-9]|0|>"; 3]);
}

#[test]
fn a_route_that_does_not_work_is_given_up_before_the_first_phase() {
    let sandbox = Sandbox::new();
    let host = NvidiaHost::start(&sandbox, "26", true);
    let mut stale = host.cdi_spec(&sandbox, "nvidia.com/gpu", ["0", "1"]);
    stale["containerEdits"]["mounts"][1]["hostPath"] = "/usr/lib/libcuda.so.535".into();
    host.install_spec(&stale);
    let ran = has_the_driver_throughout(&sandbox, "from the runtime nvidia");
    assert!(ran.says("cannot get cards by CDI").stdout.find("libcuda.so.535") < ran.stdout.find("==>"), "{ran}");

    // So does NVIDIA's runtime in its CDI mode.
    host.sh(&sandbox, "echo none >/etc/runtime-refuses; echo unresolvable CDI devices >/etc/runtime-says");
    has_the_driver_throughout(&sandbox, "from the runtime nvidia");

    host.sh(&sandbox, "echo . >/etc/runtime-refuses; echo 'unsatisfied condition: cuda>=13' >/etc/runtime-says");
    sandbox.jobrun("job.yml").faults("device", "driver does not suit the image").never_says("==>");
}

#[test]
fn a_route_that_stops_working_during_the_build_is_given_up_too() {
    let sandbox = Sandbox::new();
    let host = NvidiaHost::start(&sandbox, "26", false);
    host.install_spec(&host.cdi_spec(&sandbox, "nvidia.com/gpu", ["0", "1"]));
    let options = format!("-v {}:/specs", host.engine.path("cdi").display());
    let phases = json!([{"run": "rm /specs/*"}, {"needs_devices": true, "run": LOOK}]);
    let job =
        json!({"container": {"image": CUDA_IMAGE, "options": options}, "devices": {"kind": "cuda"}, "phases": phases});
    sandbox.write("job.yml", job.to_string());
    let ran = sandbox.jobrun("job.yml");
    assert_eq!(seen(ran.says("cannot get cards by CDI")), ["<loads|nvidia1|1|>"], "{ran}");
}

#[test]
fn what_the_real_tool_says_of_a_card_is_understood() {
    let sandbox = Sandbox::new();
    let host = NvidiaHost::start(&sandbox, "26", true);
    for (state, words) in
        [("busy", "process 4242 python"), ("ecc", "2 uncorrected memory errors"), ("mig", "MIG mode"), ("lost", "lost")]
    {
        host.sh(&sandbox, &format!("echo {state} >/etc/nvml-state"));
        sandbox.jobrun("devices").exits(0).says(words);
    }
    let look = r"tr '\0' '\n' </proc/1/environ | grep NVIDIA; echo /dev/nvidia[0-9] $CUDA_VISIBLE_DEVICES";
    sandbox.write(
        "job.yml",
        json!({"container": CUDA_IMAGE, "devices": {"kind": "cuda"}, "phases": [{"run": look}]}).to_string(),
    );
    sandbox.jobrun("job.yml").passes().says(&format!("NVIDIA_VISIBLE_DEVICES={}\n/dev/nvidia0 0\n", UUIDS[1]));
}

#[test]
fn a_card_whose_node_is_not_known_is_left_to_the_runtime() {
    let sandbox = Sandbox::new();
    let _host = NvidiaHost::start(&sandbox, "26", true);
    let kind = json!({"node": "/dev/nvidia{id}", "runtime": "nvidia", "runtime_env": "NVIDIA_VISIBLE_DEVICES"});
    sandbox.config(&json!({"device_kinds": {"toolless": kind}}).to_string());
    let ran = sandbox.run("devices: {kind: toolless}\nphases: [{run: 'echo \"<$(echo /dev/nvidia[0-9])>\"'}]");
    assert_eq!(seen(&ran), ["</dev/nvidia1>"]);
}
