//! Replacing the container when cards are taken and given back: what is kept, and what it costs.

use serde_json::json;

use crate::support::*;

/// Every kind of change that an overlay records in a way of its own.
const CHANGE: &str = r#"cd /opt; rm file; rm -r gone; rm -r remade; mkdir -p remade/sub; echo new >remade/new; mv moved renamed
rm -r to-file; echo file >to-file; rm to-folder; mkdir to-folder; echo more >>kept/appended; chmod 4711 kept/mode; chown 7:8 kept/mode
echo x >"$(printf 'odd\n name*')"; echo x >$(printf %0150d 0); ln kept/appended hard; ln -s /nowhere soft; mkfifo fifo"#;
const CHANGE_AGAIN: &str = "cd /opt; rm -r kept hard; echo back >file";
const LIST: &str = r"find /opt | sort | md5sum; find /opt -exec stat -c '%n %f %u:%g %h' {} + | grep -v ' 4... ' | sort; find /opt -type f -exec md5sum {} + | sort";

fn image_with_files(sandbox: &Sandbox, engine: &Engine) {
    sandbox.sh(&format!(
        "mkdir image; tar -C image -xf {}; mkdir -p image/opt/{{gone,remade/sub,moved,to-file,kept}}; cd image/opt
        for f in file to-folder {{gone,remade,remade/sub,moved,to-file}}/{{a,.b}} kept/{{appended,mode,same}}; do echo $f >$f; done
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
    let mut exclusive = rack.config();
    exclusive["device_kinds"][&rack.kind]["exclusive"] = true.into();
    let setting = |name: &str| std::fs::read_to_string(format!("/sys/module/overlay/parameters/{name}")).unwrap();
    if setting("metacopy") == "N\n" && setting("redirect_dir") == "N\n" {
        assert_eq!(commits(&engine), 0);
    }
    sandbox.config(&exclusive.to_string());
    run(CHANGE);
    // So much is left to the engine.
    let before = commits(&engine);
    run(&format!("{CHANGE}\ntruncate -s 300M /large"));
    assert!(commits(&engine) > before);
}
