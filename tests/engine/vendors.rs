//! The built-in kinds, and each way in which an engine can hand over cards.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const NPU_SMI: &str = r#"case $2 in
-m) printf 'NPU ID  Chip ID  Chip Logic ID  Chip Name\n4 0 0 Chip\n5 0 1 Chip\n6 0 2 Chip\n' ;;
*) printf '| NPU  Name | Health | Power |\n| Chip | Bus-Id | HBM-Usage(MB) |\n'
   for id in 4 5 6; do printf '| %s  910B | OK | 1 |\n| 0 | NA | 0 / 0  3000/ 65536 |\n' $id; done ;;
esac"#;

/// An engine on which the vendors' runtimes are plain runc.
fn engine_with_runtimes(sandbox: &Sandbox) -> Engine {
    let engine = Engine::configured(sandbox.root(), "26", |directory: &Path| {
        let runc = json!({"path": sandbox.sh("command -v runc")});
        let config = json!({"runtimes": {"ascend": runc, "nvidia": runc}});
        std::fs::write(directory.join("extra.json"), config.to_string()).unwrap();
    });
    sandbox.env("DOCKER_HOST", engine.address());
    engine
}

fn job(devices: &str, options: &str) -> String {
    // What the runtime saw is the environment of the container's first process.
    format!(
        "container: {{image: test/full, options: '{options}'}}\n{devices}\nphases:
  - run: echo \"<$(tr '\\0' '\\n' </proc/1/environ | grep VISIBLE | sort | xargs)>\" \"[$(env | grep -E '^(ASCEND|CUDA)' | sort | xargs)]\""
    )
}

#[test]
fn a_vendors_runtime_gets_the_leased_cards_and_otherwise_none() {
    let sandbox = Sandbox::new();
    let engine = engine_with_runtimes(&sandbox);
    sandbox.tool("npu-smi", NPU_SMI);
    sandbox
        .run(&job("", ""))
        .passes()
        .says("<ASCEND_VISIBLE_DEVICES= NVIDIA_VISIBLE_DEVICES=void>")
        .says(" CUDA_VISIBLE_DEVICES=]");
    sandbox.run(&job("", "--runtime nvidia")).passes().says("<> []");

    // Another container that has a chip closes it to ours.
    engine.docker("run -d --name theirs --network none -e ASCEND_VISIBLE_DEVICES=3-4 test/full sleep 600");
    let ran = sandbox.run(&job("devices: {kind: ascend, count: 2}", ""));
    ran.passes().says("<ASCEND_VISIBLE_DEVICES=5,6 NVIDIA_VISIBLE_DEVICES=void>").says("the container theirs has it");
    ran.says("[ASCEND_VISIBLE_DEVICES=5,6]");
    let ran = sandbox.run(&job("devices: {kind: ascend, count: 2}", "--privileged"));
    ran.passes().says("[ASCEND_RT_VISIBLE_DEVICES=1,2 ASCEND_VISIBLE_DEVICES=5,6]");
}

#[test]
fn cdi_is_used_where_the_engine_has_a_spec_for_the_kind() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engine = Engine::configured(sandbox.root(), "26", |directory| {
        let device = |id| {
            let node = json!({"path": format!("/dev/nvidia{id}"), "hostPath": format!("{}/card{id}", rack.nodes)});
            json!({"name": format!("{id}"), "containerEdits": {"deviceNodes": [node]}})
        };
        let spec = json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": ([0, 1, 2, 3].map(device))});
        std::fs::write(directory.join("cdi/nvidia.json"), spec.to_string()).unwrap();
    });
    sandbox.env("DOCKER_HOST", engine.address()).env("CUDA_VISIBLE_DEVICES", "2,3");
    let phases = "phases: [{run: 'echo /dev/nvidia[0-9] $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER'}]";
    let ran = sandbox.run(&format!("container: test/full\ndevices: {{kind: cuda, count: all}}\n{phases}"));
    ran.passes().says("/dev/nvidia2 /dev/nvidia3 0,1 PCI_BUS_ID");
}

#[test]
fn without_cdi_or_a_runtime_nvidia_cards_are_requested_as_gpus_does() {
    let sandbox = Sandbox::new();
    let proxy = EngineProxy::start(&sandbox, |_| None);
    sandbox.config("runners: {a: {docker: '', devices: {cuda: [5, 6]}}}");
    sandbox
        .run(&job("devices: {kind: cuda, count: 2}", ""))
        .faults("device", "/dev/nvidia5")
        .says("no NVIDIA container toolkit")
        .never_says("==>");
    let bodies = proxy.requests().into_iter().filter_map(|request| serde_json::from_slice::<Value>(&request.body).ok());
    let requested: Vec<Value> =
        bodies.filter_map(|body| body.pointer("/HostConfig/DeviceRequests/0/DeviceIDs").cloned()).collect();
    assert!(requested.contains(&json!(["5"])) && requested.contains(&json!(["none"])), "{requested:?}");
}

#[test]
fn a_kind_from_the_config_is_found_by_its_nodes_even_on_another_machine() {
    let sandbox = Sandbox::new();
    let dri = device_nodes("renderD129 renderD130 renderDx");
    let node = format!("{dri}/renderD{{id}}");
    sandbox
        .config(&json!({"device_kinds": {"rocm": {"node": node, "first_id": 128, "visible_env": "ROCR"}}}).to_string());
    sandbox.job("devices: {kind: rocm, count: all}\nphases: [{run: 'echo \"<$JOBRUN_DEVICES $ROCR>\"'}]");
    sandbox.jobrun("job.yml").passes().says("<129,130 0,1>");
    // With another host name, jobrun cannot trust its own view of the machine, and has none here.
    let elsewhere = |line: &str| {
        let script = format!("hostname elsewhere; mount -t tmpfs none {dri}; exec {} {line}", binary());
        sandbox.spawn(sandbox.program("unshare".as_ref(), &format!("--uts --mount sh -c '{script}'"))).finish()
    };
    elsewhere("job.yml").passes().says("<129,130 0,1>");
    elsewhere("devices").exits(0).says("rocm on docker").says("\n130 ");
}

/// `scripts/test` leaves these out on an engine that cannot start such a container.
mod privileged {
    use super::*;

    #[test]
    fn ascends_environment_script_is_run_and_its_tool_is_checked_inside() {
        let sandbox = Sandbox::new();
        sandbox
            .write("image/usr/local/Ascend/ascend-toolkit/set_env.sh", "false\nexport ASCEND_HOME_PATH=/cann\nfalse");
        sandbox.write("image/usr/local/Ascend/nnal/atb/set_env.sh", "export ASCEND_ATB=$1");
        sandbox.write("image/usr/local/Ascend/cann-9/share/info/ascendnpu-ir/bin/set_env.sh", "export ASCEND_IR=ir$#");
        sandbox.write(
            "image/bin/npu-smi",
            "[ $JOBRUN_DEVICES = 1 ] || echo 'dcmi module initialize failed. ret is -8005'",
        );
        sandbox.sh("chmod +x image/bin/npu-smi");
        let image = import_image(&sandbox, "full", &[]);
        sandbox
            .config("runners: {a: {docker: '', devices: {ascend: [0, 1]}}}")
            .job(&job("devices: {kind: ascend}", "--privileged"));
        let ran = sandbox.jobrun(&format!("job.yml --image {image}"));
        ran.passes().says("[ASCEND_ATB=--cxx_abi=1 ASCEND_HOME_PATH=/cann ASCEND_IR=ir0 ASCEND_RT_VISIBLE_DEVICES=1 ");
        ran.says("ret is -8005");
    }

    #[test]
    fn cards_that_the_config_lists_need_no_node_and_no_toolkit() {
        let sandbox = Sandbox::new();
        sandbox.config("runners: {a: {docker: '', devices: {cuda: [5, 6]}}}");
        sandbox.run(&job("devices: {kind: cuda, count: 2}", "--privileged")).passes().says("CUDA_VISIBLE_DEVICES=5,6]");
    }
}
