//! Replacing the container when cards are taken and given back: what is kept, and what it costs.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;

use crate::support::*;

/// Every kind of change that an overlay records in a way of its own.
const CHANGE: &str = r#"cd /opt; rm file; rm -r gone; rm -r remade; mkdir -p remade/sub; echo new >remade/new; mv moved renamed
rm -r to-file; echo file >to-file; rm to-directory; mkdir to-directory; echo more >>kept/appended; chmod 4711 kept/mode; chown 7:8 kept/mode
echo x >"$(printf 'odd\n name*')"; echo x >$(printf %0150d 0); ln kept/appended hard; ln -s /nowhere soft; mkfifo fifo"#;
const CHANGE_AGAIN: &str = "cd /opt; rm -r kept hard; echo back >file";
const LIST: &str = r"find /opt | sort | md5sum; find /opt -exec stat -c '%n %f %u:%g %h' {} + | grep -v ' 4... ' | sort; find /opt -type f -exec md5sum {} + | sort";

fn image_with_files(sandbox: &Sandbox, engine: &Engine) {
    sandbox.sh(&format!(
        "mkdir image; tar -C image -xf {}; mkdir -p image/opt/{{gone,remade/sub,moved,to-file,kept}}; cd image/opt
        for f in file to-directory {{gone,remade,remade/sub,moved,to-file}}/{{a,.b}} kept/{{appended,mode,same}}; do echo $f >$f; done
        tar -C .. -cf ../../image.tar .",
        Engine::shared().path("full.tar").display()
    ));
    engine.docker(&format!("import {} test/files", sandbox.path("image.tar").display()));
}

fn commits(engine: &Engine) -> usize {
    let until = jiff::Timestamp::now();
    engine.docker(&format!("events --since 1 --until {until} -f event=commit")).lines().count()
}

#[test]
fn containerds_store_keeps_every_change_without_a_commit() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engine = Engine::configured(sandbox.root(), "28-containerd", |_| {});
    sandbox.env("DOCKER_HOST", engine.address());
    image_with_files(&sandbox, &engine);
    let run = |first: &str| {
        let phases = json!([
            {"run": format!("{first}\n({LIST}) >/workspace/before")},
            {"needs_devices": true, "run": format!("({LIST}) | diff before -\n{CHANGE_AGAIN}; ({LIST}) >/workspace/before")},
            {"run": format!("({LIST}) | diff before -")},
        ]);
        let ran = sandbox.run(&rack.job("count: 1", &format!("container: test/files\nphases: {phases}")));
        assert_eq!(engine.remains(&ran.passes().never_says("warning").run), [""; 0]);
    };
    run(CHANGE);
    let setting = |name: &str| std::fs::read_to_string(format!("/sys/module/overlay/parameters/{name}")).unwrap();
    if setting("metacopy") == "N\n" && setting("redirect_dir") == "N\n" {
        assert_eq!(commits(&engine), 0);
    }
    rack.make_exclusive(&sandbox);
    run(CHANGE);
    // So much is left to the engine.
    let before = commits(&engine);
    run(&format!("{CHANGE}\ntruncate -s 300M /large"));
    assert!(commits(&engine) > before);
}

#[test]
fn artifacts_and_reports_need_no_new_container() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let job = rack.job(
        "count: 1",
        "artifacts: [/out/*]\nphases: [{run: mkdir /out}, {needs_devices: true, run: echo tested >/out/log}]",
    );
    let ran = sandbox.run(&job);
    ran.passes().says("container: saved its files in").says("container: replaced by one with cards in");
    assert_eq!(ran.never_says("without cards").result["artifacts"], json!(["out/log"]));
}

#[test]
fn an_exclusive_card_does_not_wait_for_slow_artifacts() {
    for (patterns, names) in
        [("/out", json!(["out"])), ("/out, /dev/shm/*", json!(["dev/shm/kept", "out"])), ("link", json!(["link"]))]
    {
        let sandbox = Sandbox::new();
        let rack = Rack::new(&sandbox);
        rack.make_exclusive(&sandbox);
        // This `cat` never ends while the container has a card.
        let cat = format!("#!/bin/sh\n[ ! -e {}/card0 ] || sleep 600\nexec busybox cat \"$@\"\n", rack.nodes);
        sandbox.write("rack/cat", cat);
        let script = "echo tested | tee /out >/dev/shm/kept; ln -s /dev/shm/kept link; \
            path=$(command -v cat); rm $path; cp /rack/cat $path; chmod +x $path";
        let ran =
            sandbox.run(&rack.job("count: 1", &format!("artifacts: [{patterns}]\nphases: [{{run: '{script}'}}]")));
        ran.passes().says("replaced by one without cards").never_says("warning");
        assert_eq!(ran.result["artifacts"], names);
    }
}

#[test]
fn an_exclusive_card_is_free_before_a_slow_commit_which_never_counts_as_waiting() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    rack.make_exclusive(&sandbox);
    let holders = Arc::new(Mutex::new(Vec::new()));
    let seen = holders.clone();
    let kind = rack.kind.clone();
    let _proxy = EngineProxy::start(&sandbox, move |request| {
        if request.path.contains("/commit") {
            seen.lock().unwrap().push(docker(&format!("ps -q -f name={kind}")));
            std::thread::sleep(Duration::from_secs(2));
        }
        None
    });
    let write = "truncate -s 300M /large$RANDOM";
    let phases = json!([{"run": write}, {"needs_devices": true, "run": write}, {"run": "ls /large* | wc -l"}]);
    let ran = sandbox.run(&rack.job("count: 1", &format!("phases: {phases}")));
    ran.passes().says("\n2\n");
    assert_eq!(*holders.lock().unwrap(), ["", ""]);
    let first_phase = &ran.result["phases"][0];
    let seconds = |value: &serde_json::Value| value.as_f64().unwrap();
    let until_lease = seconds(&ran.result["leases"][0]["start"]) - seconds(&first_phase["start"]);
    assert!(seconds(&ran.result["device_wait_seconds"]) < until_lease - 2.0, "{ran}");
}
