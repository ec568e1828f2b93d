//! `jobrun init`.

use serde_json::json;

use crate::support::*;

fn init(sandbox: &Sandbox, file: &str, line: &str) -> Ran {
    let mut command = sandbox.command(&format!("init {file} --from-docker"));
    command.arg(line);
    sandbox.spawn(command).finish()
}

#[test]
fn flags_for_cards_become_devices_and_no_secret_is_written() {
    let sandbox = Sandbox::without_engine();
    for (flags, kind, count) in [
        ("--gpus all", "cuda", "all"),
        ("--gpus=2", "cuda", "2"),
        ("--device nvidia.com/gpu=0 --device nvidia.com/gpu=1 -e INDEX=https://me:s3cret@host/", "cuda", "2"),
        (r#"--gpus '"device=4,5,6"'"#, "cuda", "3"),
        ("--gpus all -e CUDA_VISIBLE_DEVICES=0,1", "cuda", "2"),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=3", "cuda", "1"),
        ("-e CUDA_VISIBLE_DEVICES=0 --device /dev/iluvatar7", "corex", "1"),
        (
            "-v /usr/local/dcmi:/usr/local/dcmi --device /dev/davinci0 --device=/dev/davinci1 --device /dev/hisi_hdc",
            "ascend",
            "2",
        ),
    ] {
        let text = init(&sandbox, "-", &format!("sudo docker run -dit {flags} -e API_KEY=s3cret img pytest -k 'a b'"))
            .exits(0)
            .stdout
            .clone();
        assert!(!text.contains("options") && !text.contains("s3cret"), "{text}");
        let plan = sandbox.job(&text).jobrun("job.yml --dry-run --json").json();
        assert_eq!(
            json!([plan["devices"]["kind"], plan["devices"]["count"], plan["phases"][0]["run"]]),
            json!([kind, count, "pytest -k 'a b'\n"]),
            "{flags}"
        );
    }
    for (line, why) in [
        ("ls", "not a `docker run`"),
        ("docker run -it", "no image"),
        ("docker run –rm i", "neither a flag"),
        ("docker run ${A[@]} i", "neither a flag"),
        ("docker build . && docker run i", "more than one"),
        ("docker run i make\necho done", "more than one"),
        ("docker run -v $PWD:relative i make", "absolute path"),
        ("docker run --shm-size x i", "not a size"),
        ("docker run -v $(cat f):/a i", "cannot run $(cat f)"),
    ] {
        init(&sandbox, "new.yml", line).is_refused(why);
    }
}

/// The job that a line gives, once it has passed `check`.
fn converted(sandbox: &Sandbox, line: &str) -> String {
    let text = init(sandbox, "-", line).exits(0).stdout.clone();
    sandbox.write("job.yml", &text);
    sandbox.jobrun("check job.yml").exits(0);
    text
}

#[test]
fn a_workflows_expressions_become_parameters_and_secrets() {
    let sandbox = Sandbox::without_engine();
    converted(
        &sandbox,
        "docker run -e N=${{ github.run_id }} -e K=${{ secrets.K }} ${{ inputs.image }} make ${{ matrix.goal }}",
    );
    sandbox.env("K", "hunter2").env("MATRIX_GOAL", "lint");
    let ran = sandbox.jobrun("job.yml --dry-run -p run_id=4711 -p image=my/image");
    ran.exits(0).says("my/image").says("4711").says("lint").never_says("hunter2");
}

#[test]
fn lines_from_real_workflows_are_converted() {
    let sandbox = Sandbox::without_engine();
    for (line, part) in [
        (r#"docker run -v "$GITHUB_WORKSPACE:/workspace" img make"#, "    path: .\n"),
        ("docker run -v /data:/workspace img make", "--volume=/data:/workspace"),
        (r#"docker run --gpus "device=$GPU_ID" img make"#, "count: 1} # a variable"),
        (r#"docker run img $CMD "$ONE""#, "      $CMD \"$ONE\"\n"),
        ("id=$(docker run -d img sleep 1d)", "fill in this phase"),
    ] {
        let text = converted(&sandbox, line);
        assert!(text.contains(part), "{text}");
    }
    let mut command = sandbox.command("init - --from-docker -");
    command.stdin(std::fs::File::open(sandbox.write("line", "docker run \\\r\n  img make\r\n")).unwrap());
    sandbox.spawn(command).finish().exits(0).says("image: img");
}

const AMD: &str = "--device=/dev/kfd --device=/dev/dri --group-add video --security-opt seccomp=unconfined";
const ASCEND: &str = "--device /dev/davinci_manager --device /dev/hisi_hdc -v /usr/local/dcmi:/usr/local/dcmi";

#[test]
fn the_vendors_own_lines_become_devices() {
    let sandbox = Sandbox::without_engine();
    for (line, devices) in [
        (format!("{AMD} img"), "rocm, count: all}\n"),
        (format!("{AMD} -e HIP_VISIBLE_DEVICES=2,3 img"), "rocm, count: 2}\n"),
        (format!("-e CUDA_VISIBLE_DEVICES=2 {AMD} img"), "rocm, count: 1}\n"),
        ("--device /dev/kfd --device /dev/dri/card1 --device /dev/dri/renderD136 img".into(), "rocm, count: 1}\n"),
        ("--runtime=amd -e AMD_VISIBLE_DEVICES=0-3,7 img".into(), "rocm, count: 5}\n"),
        ("--device amd.com/gpu=all img".into(), "rocm, count: all}\n"),
        ("--gpus 2 rocm/pytorch".into(), "rocm, count: 2}\n"),
        (format!("--device $DEVICE {ASCEND} img"), "ascend, count: 1} # a variable"),
        (format!("--device /dev/davinci$A --device=/dev/davinci${{B}} {ASCEND} img"), "ascend, count: 2} # a variable"),
        ("-v /dev:/dev --privileged --cap-add=ALL --pid=host corex:4.3.0".into(), "corex, count: all} # the image's"),
    ] {
        let text = converted(&sandbox, &format!("docker run {line} make"));
        assert!(text.contains(&format!("devices: {{kind: {devices}")), "{line}\n{text}");
        assert!(["--device", "--group-add", "cannot tell"].iter().all(|word| !text.contains(word)), "{line}\n{text}");
    }
    sandbox.config("device_kinds: {hygon: {node: '/dev/dri/renderD{id}', shared_nodes: [/dev/kfd, /dev/mkfd]}}");
    assert!(converted(&sandbox, &format!("docker run {AMD} --device=/dev/mkfd img make")).contains("kind: hygon"));
    assert!(converted(&sandbox, &format!("docker run {AMD} img make")).contains("kind: rocm"));
}

#[test]
fn cards_of_an_unknown_kind_are_named_and_their_flags_stay() {
    let sandbox = Sandbox::without_engine();
    for (flags, kept) in [
        (format!("{AMD} --device=/dev/mkfd"), "--device=/dev/mkfd"),
        (format!("{AMD} -v /opt/hyhal:/opt/hyhal:ro"), "--device=/dev/dri"),
        ("--device /dev/cambricon_ctl".into(), "--device=/dev/cambricon_ctl"),
        ("--device /dev/cambricon_dev0".into(), "--device=/dev/cambricon_dev0"),
        ("--runtime=habana -e HABANA_VISIBLE_DEVICES=all".into(), "--runtime=habana"),
        ("-e MTHREADS_VISIBLE_DEVICES=0".into(), "MTHREADS_VISIBLE_DEVICES"),
        ("--device /dev/dri".into(), "--device=/dev/dri"),
        ("--device intel.com/gpu=0".into(), "--device=intel.com/gpu=0"),
        ("-v /dev:/dev --privileged".into(), "--privileged"),
    ] {
        let line = format!("docker run {flags} img make");
        let text = converted(&sandbox, &line);
        assert!(text.contains(kept) && !text.contains("devices: {"), "{line}\n{text}");
        assert!(text.contains("the job does not queue for them"), "{line}\n{text}");
    }
    let text = converted(&sandbox, "docker run --device /dev/fuse --runtime runc -v /dev/shm:/dev/shm rocm/dev make");
    assert!(!text.contains("cards"), "{text}");
}
