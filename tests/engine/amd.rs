//! The built-in kind `rocm`. The stand-in `hip` says which GPUs a program would get, by their render minors.

use serde_json::{Value, json};

use crate::support::*;

/// By their PCI addresses, which give the ids, the cards have the minors in [`MINORS`].
const EIGHT_CARDS: &str = "intel:02 mi300:c5 mi300:05 mi300:e5 mi300:26 mi300:85 mi300:46 mi300:a6 mi300:65";
const MINORS: [u32; 8] = [137, 153, 169, 185, 161, 177, 129, 145];

const DRIVER: &str = "amd/drivers/amdgpu";
const KFD: &str = "amd/class/kfd/kfd";

/// It says what a program gets before the lease, under it, and in each of two items with a card of its own.
fn job(devices: &str, container: &str, options: &str) -> String {
    format!(
        "container: {{image: test/full, options: '-v $BOX/amd:$BOX/amd {options}', {container}}}
devices: {{kind: rocm, {devices}}}
phases:
  - run: echo before $($BOX/amd/hip)
  - {{needs_devices: true, run: 'echo cards $JOBRUN_DEVICES $($BOX/amd/hip)'}}
  - {{each: [a, b], per_device: 1, run: 'echo item $JOBRUN_DEVICES $($BOX/amd/hip)'}}"
    )
}

/// Gives the runner these cards, and has the host as a second runner.
fn allow(sandbox: &Sandbox, cards: Value) {
    let devices = json!({"rocm": cards});
    let runners = json!({"docker": {"docker": "", "devices": devices}, "host": {"host": true, "devices": devices}});
    sandbox.config(&json!({"runners": runners}).to_string());
}

/// One field of each card that `jobrun devices` shows.
fn listed(sandbox: &Sandbox, field: &str) -> Value {
    let listing = sandbox.jobrun("devices --json").json();
    listing[0]["cards"].as_array().into_iter().flatten().map(|card| card[field].clone()).collect()
}

#[track_caller]
fn gets_cards_5_and_6(ran: &Ran) {
    ran.passes().says("before hip:.").says("item 5 hip:177.").says("item 6 hip:129.");
    assert!(["177,129", "129,177"].iter().any(|both| ran.stdout.contains(&format!("cards 5,6 hip:{both}."))), "{ran}");
}

#[test]
fn a_program_gets_the_leased_cards_by_every_route_and_as_any_user() {
    let sandbox = Sandbox::new();
    let host = AmdHost::start(&sandbox, EIGHT_CARDS, None);
    allow(&sandbox, json!([5, 6]));
    let run = |container: &str, options: &str, flags: &str| {
        let ran = sandbox.job(&job("count: 2", container, options)).jobrun(&format!("job.yml {flags}"));
        gets_cards_5_and_6(&ran);
        ran
    };
    run("user: app", "-e HIP_VISIBLE_DEVICES=7", "").says("as plain device nodes");
    run("user: app", "--privileged", "-e CUDA_VISIBLE_DEVICES=7");
    run("", "", "--runner host");
    // It was written while the cards were partitioned, so its numbers mean other nodes.
    host.install_spec(&Vec::from_iter(MINORS.iter().flat_map(|first| *first..first + 8)));
    run("user: app", "", "").says("by CDI, as amd.com/gpu");

    // With another host name, jobrun cannot trust its own view of the machine, and has none here.
    sandbox.write("elsewhere", "hostname elsewhere; exec \"$@\"");
    sandbox.through("unshare --uts sh elsewhere");
    run("user: app", "", "");
}

#[test]
fn amds_runtime_gets_its_own_numbers_and_gives_a_job_without_devices_nothing() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, EIGHT_CARDS, Some(&MINORS.map(|minor| minor.to_string()).join(" ")));
    allow(&sandbox, json!([5, 6]));
    let ran = sandbox.run(&job("count: 2", "user: app", ""));
    gets_cards_5_and_6(ran.says("from the runtime amd"));
    let script = r#"is 'hip:177.' docker run --rm -v $PWD/amd:/amd -e AMD_VISIBLE_DEVICES=0 test/full /amd/hip
        is 'hip:129.' docker run --rm -v $PWD/amd:/amd -e AMD_VISIBLE_DEVICES=0xc5c0ffee000000aa test/full /amd/hip"#;
    sandbox.script("--devices rocm:2", script).finish().passes();

    sandbox.job("phases: [{run: $BOX/amd/hip}]").jobrun("job.yml --runner host").passes().says("hip:.");
    // A job that chooses its own cards is left to it.
    sandbox.job("env: {CUDA_VISIBLE_DEVICES: 1}\nphases: [{run: $BOX/amd/hip}]");
    sandbox.jobrun("job.yml --runner host").passes().says("hip:137.");
}

#[test]
fn use_and_health_come_from_the_kernels_files() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, EIGHT_CARDS, None);
    assert_eq!(listed(&sandbox, "id"), json!([0, 1, 2, 3, 4, 5, 6, 7]));
    sandbox.jobrun("devices").says("AMD Instinct MI300X  283/196592 MiB");
    sandbox.jobrun("devices drain rocm:128").is_refused("128");
    let doctor = sandbox.jobrun("doctor --image test/full");
    doctor.exits(0).says("cards 0,1,2,3,4,5,6,7 can be used").says("the job sees just its card");
    doctor.never_says("install the vendor's container toolkit");

    // Process 77 can open every card, and has memory on card 0. Process 78 has only a queue, on card 1.
    for minor in MINORS {
        sandbox.write(&format!("{KFD}/proc/77/vram_{}", 5000 + minor), if minor == 137 { "4096\n" } else { "0\n" });
    }
    sandbox.write(&format!("{KFD}/proc/78/queues/0/gpuid"), "5153");
    sandbox.write(&format!("{DRIVER}/0000:46:00.0/mem_info_vram_used"), "9000000000\n");
    sandbox.write(&format!("{DRIVER}/0000:65:00.0/ras/umc_err_count"), "ue: 2\nce: 0\n");
    sandbox.write(&format!("{DRIVER}/0000:85:00.0/ras/umc_err_count"), "Query currently inaccessible\n");
    // Card 5 is gone, and card 6 sleeps, so that a read fails.
    sandbox
        .sh(&format!("cd {DRIVER}; rm -r 0000:a6:00.0; cd 0000:c5:00.0; rm gpu_busy_percent; mkdir gpu_busy_percent"));
    let ran = sandbox.run(&job("count: all", "", ""));
    ran.passes().says("cards 6,7 hip:129,145.").says("process 77 is using it").says("process 78 is using it");
    ran.says("8583 MiB").says("2 uncorrected memory errors").says("recovering").says("0000:a6:00.0 is gone");

    let breaks = format!("echo ue: 1 >$BOX/{DRIVER}/0000:c5:00.0/ras/umc_err_count; exit 1");
    let container = "container: {image: test/full, options: -v $BOX/amd:$BOX/amd}\ndevices: {kind: rocm}";
    sandbox.run(&format!("{container}\nphases: [{{run: 'exit 3'}}]")).ends("failed", 3, "");
    sandbox.run(&format!("{container}\nphases: [{{run: '{breaks}'}}]")).faults("device", "uncorrected memory errors");
}

#[test]
fn a_card_that_the_driver_lets_go_of_keeps_its_id_and_so_do_the_others() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, EIGHT_CARDS, None);
    let addresses = listed(&sandbox, "bus");
    // Card 0 has failed, and card 1 is given to a virtual machine.
    sandbox.sh(&format!(
        "rm -r {KFD}/topology/nodes/[35] {DRIVER}/0000:{{05,26}}:00.0 amd/devices/0000:{{05,26}}:00.0/driver
        sed -i '/^137 \\|^153 /d' amd/gpus; ln -s ../../drivers/vfio-pci amd/devices/0000:26:00.0/driver"
    ));
    assert_eq!(listed(&sandbox, "id"), json!([0, 2, 3, 4, 5, 6, 7]));
    assert_eq!(listed(&sandbox, "bus")[6], addresses[7]);
    sandbox
        .run(&job("count: all, require_all: true", "", ""))
        .faults("device", "does not have its PCI device 0000:05:00.0");
    allow(&sandbox, json!([5, 6]));
    for flags in ["", "--runner host"] {
        gets_cards_5_and_6(&sandbox.job(&job("count: 2", "", "")).jobrun(&format!("job.yml {flags}")));
    }
}

#[test]
fn each_partition_is_a_card() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, &EIGHT_CARDS.replace("mi300", "mi300cpx"), None);
    sandbox.run(&job("count: all", "", "")).passes().says(",62,63 hip:129,130,");
    // The memory of the whole card is in use, but only by its first partition.
    sandbox.write(&format!("{DRIVER}/0000:05:00.0/mem_info_vram_used"), "9000000000\n");
    sandbox.write(&format!("{KFD}/proc/77/vram_5137"), "9000000000\n");
    allow(&sandbox, json!([0, 1, 49]));
    for flags in ["", "--runner host"] {
        let ran = sandbox.job(&job("count: 2", "", "")).jobrun(&format!("job.yml {flags}"));
        ran.passes().says("item 1 hip:138.").says("item 49 hip:130.");
    }
}

#[test]
fn under_slurm_the_cards_keep_the_machines_ids() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, EIGHT_CARDS, None);
    sandbox.env("HIP_VISIBLE_DEVICES", "0,6");
    gets_cards_5_and_6(&sandbox.run(&job("count: all", "", "")));
    sandbox.env("ROCR_VISIBLE_DEVICES", "3,6,0").env("HIP_VISIBLE_DEVICES", "1,2");
    assert_eq!(listed(&sandbox, "id"), json!([5, 6]));
    // A device cgroup makes reads of the other cards' files fail.
    sandbox.sh(&format!("cd {KFD}/topology/nodes; for file in [345679]/*; do rm $file; mkdir $file; done"));
    sandbox.env("HIP_VISIBLE_DEVICES", "0,1").env("ROCR_VISIBLE_DEVICES", "0,1").env("SLURM_JOB_GPUS", "0,6");
    assert_eq!(listed(&sandbox, "id"), json!([5, 6]));
}

#[test]
fn an_integrated_gpu_is_a_card_only_if_the_runner_lists_it() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, "igpu:0f radeon:13 radeon:03", None);
    assert_eq!(listed(&sandbox, "id"), json!([0, 2]));
    assert_eq!(listed(&sandbox, "capability"), json!(["gfx1101", "gfx1101"]));
    let ran = sandbox.run(&job("count: all, require_all: true", "", "--privileged"));
    ran.passes().says("cards 0,2 hip:130,129.").says("item 0 hip:130.");
    allow(&sandbox, json!([1]));
    sandbox.run(&job("count: 1", "", "")).passes().says("cards 1 hip:128.");
}

#[test]
fn hygons_cards_are_not_taken_for_amds() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, "hygon:04 hygon:26", None);
    sandbox.jobrun("devices").exits(0).says("no cards were found");
    sandbox.run(&job("count: 1", "", "")).faults("device", "the kernel's driver shows none");
    let script =
        "is hip:128,129. docker run --rm -v $PWD/amd:/amd --device /dev/kfd --device /dev/dri test/full /amd/hip";
    sandbox.script("", script).finish().passes().says("has /dev/kfd, which jobrun does not lease");

    // A kind that is found by its nodes works under any name, also that of the built-in one.
    for (name, variable) in [("hygon", "HIP"), ("rocm", "ROCR")] {
        let kind = json!({
            "node": "/dev/dri/renderD{id}", "first_id": 128, "shared_nodes": ["/dev/kfd"],
            "visible_env": format!("{variable}_VISIBLE_DEVICES"), "options": "--group-add video",
        });
        sandbox.config(&json!({"device_kinds": {name: kind}}).to_string());
        let ran = sandbox.run(&job("count: 2", "", "").replace("rocm", name));
        ran.passes().says("cards 128,129 hip:128,129.").says("item 129 hip:129.");
    }
}

#[test]
fn under_wrap_every_way_to_ask_gets_leased_cards() {
    let sandbox = Sandbox::new();
    let host = AmdHost::start(&sandbox, EIGHT_CARDS, None);
    host.install_spec(&MINORS);
    // One config may serve machines of several vendors.
    let hygon = "{node: '/dev/dri/renderD{id}', first_id: 128, shared_nodes: [/dev/kfd, /dev/mkfd]}";
    sandbox.config(&format!("device_kinds: {{hygon: {hygon}}}"));
    let functions = r#"run() { docker run --rm -v $PWD/amd:/amd "$@" test/full sh -c 'echo $JOBRUN_DEVICES $(/amd/hip)'; }
        all='--device /dev/kfd --device /dev/dri'
        "#;
    let passes = |flags: &str, script: &str| {
        let ran = sandbox.script(flags, &format!("{functions}{script}")).finish();
        ran.passes().never_says("does not lease");
    };
    // Ray refuses to start with this variable, and here it would add nothing.
    passes("", "fails docker run --rm $all test/full sh -c 'env | grep ROCR'");
    sandbox.jobrun("devices drain rocm:0,1,2,3,4").exits(0);
    passes(
        "",
        r#"is '5,6,7 hip:177,129,145.' run $all
        is '5 hip:177.' run --device /dev/kfd --device /dev/dri/renderD137 --device /dev/dri/renderD138
        is 'hip:.' run --device /dev/kfd --device /dev/dri/renderD128
        is '5 hip:177.' run --device amd.com/gpu=0
        is '5,6 hip:177,129.' run $all -e HIP_VISIBLE_DEVICES=3,4
        is '5 hip:177.' run $all -e CUDA_VISIBLE_DEVICES=3
        is '5 hip:177.' run --privileged -e ROCR_VISIBLE_DEVICES=GPU-05c0ffee000000aa
        is '5 hip:177.' run $all -e ROCR_VISIBLE_DEVICES=2,3 -e HIP_VISIBLE_DEVICES=1 -e CUDA_VISIBLE_DEVICES=0
        is '5,6 hip:177.' run --device amd.com/gpu=0 --device amd.com/gpu=1 -e HIP_VISIBLE_DEVICES=1
        docker run -d --name box -v $PWD/amd:/amd $all -e ROCR_VISIBLE_DEVICES=2,3 test/full sleep 600
        is hip:129. docker exec -e HIP_VISIBLE_DEVICES=1 box /amd/hip
        is hip:129. docker exec -e ROCR_VISIBLE_DEVICES=3 box /amd/hip
        fails docker exec -e ROCR_VISIBLE_DEVICES=0 box /amd/hip"#,
    );
    // Only engines after this one start such a container.
    let request = "'{{(index .HostConfig.DeviceRequests 0).DeviceIDs}}'";
    passes("", &format!("is '[5 6]' docker inspect -f {request} $(docker create --gpus 2 test/full true)"));
    sandbox.env("HIP_VISIBLE_DEVICES", "1,2");
    passes("--devices rocm:1", "is hip:145. amd/hip; is '7 hip:145.' run --user app; is '7 hip:145.' run $all");
}

#[test]
fn under_wrap_gpus_and_cudas_variable_mean_nvidias_cards_where_there_are_both() {
    let sandbox = Sandbox::new();
    let _host = AmdHost::start(&sandbox, "radeon:03", None);
    sandbox.tool("nvidia-smi", "printf 'index, name\n0, Card\n1, Card\n'");
    let script =
        "docker run --rm --privileged -e CUDA_VISIBLE_DEVICES=1 test/full true; docker create --gpus 1 test/full true";
    sandbox.script("", script).finish().passes().says("cuda").never_says("rocm");

    sandbox.jobrun("devices drain cuda:0").exits(0);
    let script = r#"run() { docker run --rm -v $PWD/amd:/amd "$@" test/full sh -c 'echo $CUDA_VISIBLE_DEVICES $(/amd/hip)'; }
        is '1 hip:128.' run --privileged
        is '1 hip:128.' run --privileged -e NVIDIA_VISIBLE_DEVICES=0 --device /dev/dri -e CUDA_VISIBLE_DEVICES=0"#;
    sandbox.script("", script).finish().passes();
}

/// Directories of the node stand in for what AMD's device plugin gives a pod.
#[test]
fn a_pod_on_the_cluster_counts_only_its_own_cards() {
    let sandbox = Sandbox::on_cluster();
    let dri = device_nodes("renderD177 renderD129");
    let install = format!("mount -t tmpfs none /dev; {AMD_STAND_INS}/install $PWD/amd {EIGHT_CARDS}");
    sandbox.sh(&format!("install -D -t amd {AMD_STAND_INS}/hip; unshare --mount sh -ec '{install}'"));
    sandbox.config(&json!({"runners": {"cluster": Cluster::shared().runner()}}).to_string());
    Cluster::shared().offer("amd.com/gpu");
    let files = "-v $BOX/amd/class:/sys/class -v $BOX/amd/drivers:/sys/bus/pci/drivers";
    let options = format!("{files} -v {dri}:/dev/dri -v {dri}/renderD129:/dev/kfd");
    sandbox.sh(&format!("chgrp 993 {dri}/*; chmod 660 {dri}/*"));
    sandbox.run(&job("count: 2", "user: 1234", &options)).faults("device", "it needs the group 993");
    let ran = sandbox.run(&job("count: 2", "user: 1234", &format!("{options} --group-add 993")));
    ran.passes().says("cards 5,6 hip:129,177.").says("item 5 hip:177.").says("item 6 hip:129.");
}
