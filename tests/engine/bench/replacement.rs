//! What it costs to replace the container, with an image as large as a vendor's.

use super::{medians, report, timed_jobrun};
use crate::support::*;

/// An engine with the image `test/large`: 1 GB in 100,000 files.
fn engine_with_large_image(sandbox: &Sandbox, kind: &str) -> Engine {
    sandbox.sh(&format!(
        "[ ! -e large.tar ] || exit 0
        mkdir large; tar -C large -xf {}
        for i in $(seq 100); do mkdir -p large/opt/$i; head -c 10000000 /dev/urandom | split -a 3 -b 10000 - large/opt/$i/; done
        tar -C large -cf large.tar .; rm -r large",
        Engine::shared().path("full.tar").display()
    ));
    let engine = Engine::configured(sandbox.root(), kind, |_| {});
    engine.docker(&format!("import {} test/large", sandbox.path("large.tar").display()));
    engine
}

#[test]
#[ignore = "a benchmark"]
fn a_large_image_on_either_store() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engines = ["28", "28-containerd"].map(|kind| engine_with_large_image(&sandbox, kind));
    let write_job = |script: &str, rest: &str| {
        let phases = format!("phases:\n- run: touch built\n- {{run: '{script}', needs_devices: true}}\n{rest}");
        sandbox.job(&rack.job("count: 1", &format!("container: test/large\n{phases}")));
    };
    let another_phase = "- run: ls";
    let artifacts = "artifacts: [built]";

    write_job("touch tested", another_phase);
    let [overlay2, containerd] = medians(7, |_| {
        engines.each_ref().map(|engine| timed_jobrun(sandbox.env("DOCKER_HOST", engine.address()), ">/dev/null").0)
    });
    report(
        "Three phases that write only in the workspace: containerd's store",
        format!("{:.2}x as long as overlay2 ({containerd:.2} s, {overlay2:.2} s)", containerd / overlay2),
    );

    rack.make_exclusive(&sandbox);
    for (written, script) in [
        ("nothing", ":"),
        ("1 GB", "head -c 1000000000 /dev/urandom >/large"),
        ("50,000 files", "mkdir /many; cd /many; seq 50000 | xargs touch"),
        ("1 GB in /dev/shm", "head -c 1000000000 /dev/zero >/dev/shm/large"),
    ] {
        for (next, rest) in [("artifacts", artifacts), ("another phase", another_phase)] {
            write_job(script, rest);
            let [overlay2, containerd] =
                engines.each_ref().map(|engine| held_after_its_phase(sandbox.env("DOCKER_HOST", engine.address())));
            report(
                &format!("An exclusive card is free after a phase that wrote {written}, before {next}"),
                format!("{overlay2:.2} s with overlay2, {containerd:.2} s with containerd's store"),
            );
        }
    }
}

/// Runs the job, and gives the seconds from the end of its second phase to the end of its lease.
fn held_after_its_phase(sandbox: &Sandbox) -> f64 {
    timed_jobrun(sandbox, "--result result.json >/dev/null");
    let result: serde_json::Value = serde_json::from_str(&sandbox.read("result.json")).unwrap();
    let end = |span: &serde_json::Value| span["start"].as_f64().unwrap() + span["seconds"].as_f64().unwrap();
    end(&result["leases"][0]) - end(&result["phases"][1])
}
