//! `jobrun doctor`.

use serde_json::json;

use crate::support::*;

/// Each finding as `runner check status`.
fn findings(ran: &Ran) -> Vec<String> {
    let all: Vec<serde_json::Value> = serde_json::from_str(&ran.stdout).unwrap();
    assert!(all.iter().all(|finding| finding["remedy"].is_null() == (finding["status"] == "ok")));
    all.iter()
        .map(|finding| ["runner", "check", "status"].map(|key| finding[key].as_str().unwrap_or("-")).join(" "))
        .collect()
}

#[test]
fn a_sound_machine_passes_and_each_defect_comes_with_its_remedy() {
    let sandbox = Sandbox::new();
    let engine = Engine::shared();
    let rack = Rack::new(&sandbox);
    let mut config = rack.config();
    config["runners"] = json!({"near": {"docker": engine.address(), "devices": {&rack.kind: "all"}}});
    GitHub::meddled(sandbox.config(&config.to_string()).env("GITHUB_TOKEN", "a-good-token"), |request| {
        match request.header("authorization") {
            Some("Bearer a-good-token") if request.header("x-github-api-version").is_some() => {
                Some(Reply::json(&json!({"resources": {"core": {"limit": 5000, "remaining": 4999}}})))
            }
            _ => Some(Reply::new(401, r#"{"message": "Bad credentials"}"#)),
        }
    });
    let (privileged, cards) = (
        format!("near privileged {}", if engine.starts_privileged() { "ok" } else { "warning" }),
        format!("near {} ok", rack.kind),
    );
    assert_eq!(
        findings(sandbox.jobrun("doctor --json").exits(0)),
        [
            "- records ok",
            "- cache ok",
            "- git ok",
            "- github ok",
            "near engine ok",
            "near disk ok",
            &privileged,
            "near overlay ok",
            &cards
        ]
    );

    let _unseen = Disk::mount(&sandbox, "small", "size=1m");
    sandbox.write("rack/sick2", "Reset");
    config["device_kinds"] = rack.with_nodes("card{0,1,2} ctl").config()["device_kinds"].take();
    config["runners"]["down"] = json!({"docker": "unix:///nowhere"});
    sandbox
        .config(&config.to_string())
        .env("JOBRUN_HOME", sandbox.path("small").display())
        .env("GITHUB_TOKEN", "an-old-token");
    let ran = sandbox.jobrun("doctor");
    ran.exits(125)
        .says("limits.min_free")
        .says("renew GITHUB_TOKEN")
        .says("the engine cannot see jobrun's files")
        .says("systemctl start docker");
    ran.says("cards 0,1 can be used")
        .says("card 2 is unhealthy")
        .says("card3 does not exist")
        .never_says("an-old-token");
    sandbox.config("runners: {h: {host: true, devices: {corex: [0]}}}").jobrun("doctor").says("ixsmi is missing");
}

/// `doctor --image` on a machine with NVIDIA's real tool, as its exit code and its findings by check.
fn report(sandbox: &Sandbox, image: &str) -> (Option<i32>, serde_json::Value) {
    let ran = sandbox.jobrun(&format!("doctor --json --image {image}"));
    let all: Vec<serde_json::Value> = serde_json::from_str(&ran.stdout).unwrap();
    (ran.code, all.into_iter().map(|finding| (finding["check"].as_str().unwrap().to_owned(), finding)).collect())
}

#[test]
fn with_an_image_it_runs_a_job_and_finds_a_missing_driver_and_a_leaking_card() {
    let sandbox = Sandbox::new();
    let host = NvidiaHost::start(&sandbox, "26", false);
    let spec = host.cdi_spec(&sandbox, "nvidia.com/gpu", ["0", "1"]);
    host.install_spec(&spec);
    let (code, found) = report(&sandbox, CUDA_IMAGE);
    for check in ["version", "cuda job", "cuda driver", "cuda lease", "cuda check", "cuda cleanup"] {
        assert_eq!(found[check]["status"], "ok", "{check}: {found:#}");
    }
    assert_eq!(code, Some(0));
    assert!(found["nvidia-smi"]["output"].as_str().unwrap().contains("| NVIDIA-SMI 550."), "{found:#}");
    assert!(found["cuda job"]["output"].as_str().unwrap().contains("nodes: /dev/nvidia1"), "{found:#}");

    let fails = |spec: &serde_json::Value, check: &str, words: &str| {
        host.install_spec(spec);
        let (code, found) = report(&sandbox, CUDA_IMAGE);
        assert_eq!((code, found[check]["status"].as_str()), (Some(125), Some("failed")), "{found:#}");
        assert!(found[check]["detail"].as_str().unwrap().contains(words), "{found:#}");
    };
    let mut leaking = spec.clone();
    leaking["containerEdits"]["deviceNodes"] = json!([{"path": "/dev/nvidiactl"}, {"path": "/dev/nvidia0"}]);
    fails(&leaking, "cuda lease", "has 2 device nodes");
    fails(&host.cdi_spec(&sandbox, "nvidia.com/gpu", ["1", "0"]), "cuda lease", "lacks its card's node");
    let mut broken = spec.clone();
    broken["containerEdits"]["mounts"][1]["hostPath"] = "/etc/passwd".into();
    fails(&broken, "cuda driver", "libcuda.so.1 does not load in the phase `leased`");

    host.install_spec(&spec);
    assert_eq!(report(&sandbox, "test/busybox").1["cuda driver"]["status"], "warning");
    sandbox.jobrun("doctor --image 127.0.0.1:1/Bad").exits(125).says("cuda job").says("jobrun logs");
}
