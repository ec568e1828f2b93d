//! Leases for the containers of a wrapped command. `src/wrap/proxy/tests.rs` has each way to ask.

use nix::sys::signal::Signal::SIGKILL;

use crate::support::*;

/// `card N` gives the flag for a card, `got` prints a container's cards and nodes, and `pause F` waits for a file.
fn helpers(rack: &Rack) -> String {
    format!(
        r#"card() {{ for id; do echo --device {0}/card$id; done; }}
        got='echo "$0 got $JOBRUN_DEVICES $(cd {0}; echo card*)."'
        pause() {{ until [ -e {1}/$1 ]; do sleep 0.05; done; }}
        "#,
        rack.nodes, rack.directory
    )
}

fn holder<'a>(sandbox: &'a Sandbox, rack: &Rack, count: u32) -> Started<'a> {
    let phases = "phases: [{run: 'echo holding; until [ -e /rack/free ]; do sleep 0.05; done'}]";
    let mut started = sandbox.job(&rack.job(&format!("count: {count}"), phases)).start("job.yml");
    started.wait_for("holding\n");
    started
}

#[test]
fn a_container_waits_in_the_jobs_queue_and_its_lease_ends_when_it_stops() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    sandbox.write("rack/sick0", "Reset");
    let job = holder(&sandbox, &rack, 2);
    let script = r#"docker run --rm $(card 0) test/full sh -c "$got" first
        docker run $(card 0 1) test/full sh -c "$got" second; pause end"#;
    let mut wrapped = sandbox.wrap("--name workflow", &(helpers(&rack) + script));
    wrapped.wait_for("first got 3 card3.").wait_for("waiting for 2 of the").wait_for("holds cards 1,2");
    sandbox.jobrun("ps").says("waiting for 2 of the");
    sandbox.write("rack/free", "");
    wrapped.wait_for("second got 1,2 card1 card2.");
    job.finish().passes();
    holder(&sandbox, &rack, 3).finish().passes();
    sandbox.write("rack/end", "");
    assert_eq!(wrapped.finish().passes().result["leases"].as_array().unwrap().len(), 2);
}

#[test]
fn the_same_numbers_mean_the_same_cards_and_a_command_never_waits_for_itself() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    sandbox.jobrun(&format!("devices drain {}:3", rack.kind)).exits(0);
    let script = r#"docker run -d $(card 7) test/full sleep 600; echo serving; pause go
        docker run --rm $(card 7) test/full sh -c "$got" same
        docker run --rm $(card 6 7) test/full sh -c "$got" more
        docker run --rm -e VISIBLE=all $(card 7 6 5) test/full sh -c "$got" all
        docker run --rm $(card 7 6 5 4 3) test/full true || echo refused"#;
    let mut wrapped = sandbox.wrap("", &(helpers(&rack) + script));
    wrapped.wait_for("serving");
    // It is ahead in the queue, and reserves the free cards.
    let mut job = sandbox.job(&rack.job("count: 3", "phases: [{run: ':'}]")).start("job.yml");
    job.wait_for("holds card 0");
    sandbox.write("rack/go", "");
    let ran = wrapped.finish();
    ran.passes().says("same got 0 card0.").says("more got 1,0 card0 card1.").says(" card0 card1 card2.");
    ran.says("the same command does not hold already").says("refused");
    job.finish().passes();
    sandbox.jobrun(&format!("devices undrain {}:3", rack.kind)).exits(0);
}

#[test]
fn a_container_that_starts_again_waits_for_the_cards_that_it_had() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let script = r#"c=$(docker run -d $(card 3) test/full sleep 600); docker restart -t 0 $c; docker stop -t 0 $c; echo stopped
        pause go; docker start ${c:0:9}; docker exec $c sh -c "$got" again"#;
    let mut wrapped = sandbox.wrap("", &(helpers(&rack) + script));
    wrapped.wait_for("stopped");
    let job = holder(&sandbox, &rack, 4);
    sandbox.write("rack/go", "");
    wrapped.wait_for("holds cards 0,1,2,3");
    sandbox.write("rack/free", "");
    let ran = wrapped.finish();
    assert_eq!(ran.passes().says("again got 0 card0.").result["leases"].as_array().unwrap().len(), 2);
    job.finish().passes();
}

#[test]
fn a_client_that_gives_up_or_lacks_its_image_takes_nothing() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let job = holder(&sandbox, &rack, 4);
    let script = r#"docker run --pull never $(card 0) test/absent || echo no image
        docker run $(card 0) test/full true & pause go; kill -9 $!; pause end"#;
    let mut wrapped = sandbox.wrap("", &(helpers(&rack) + script));
    let run = wrapped.wait_for("No such image").wait_for("waiting for 1").run_id().unwrap();
    sandbox.write("rack/go", "");
    eventually("the end of the wait", || sandbox.remains(&run).len() == 1);
    sandbox.write("rack/free", "");
    job.finish().passes();
    sandbox.write("rack/end", "");
    wrapped.finish().passes().never_says("took");
}

#[test]
fn a_job_inside_a_wrapped_command_leases_once() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: all", "phases: [{run: 'echo \"got $JOBRUN_DEVICES.\"'}]"));
    // The second cannot see past the socket, as in a container.
    let script = format!("{0} job.yml; env -u JR_WRAP_CHANGES {0} job.yml", binary());
    let ran = sandbox.wrap("", &script).finish();
    assert_eq!(ran.passes().stdout.matches("got 0,1,2,3.").count(), 2, "{ran}");
    assert_eq!(ran.result["leases"], serde_json::json!([]));
}

#[test]
fn after_a_kill_a_card_is_handed_on_only_when_its_container_has_gone() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let seconds = unique_seconds();
    // The engine removes nothing for this command until the test lets it.
    let gate = sandbox.path("remove");
    let _proxy = EngineProxy::start(&sandbox, move |request| {
        if request.method == "DELETE" {
            eventually("leave to remove", || gate.exists());
        }
        None
    });
    let script = format!("docker run -d $(card 0 1 2 3) test/full sleep {seconds}; echo ready; sleep 600");
    let mut wrapped = sandbox.wrap("", &(helpers(&rack) + &script));
    let run = wrapped.wait_for("ready").run_id().unwrap();
    wrapped.signal(SIGKILL);
    wrapped.wait();

    // One sees only the engine, as a run from another machine does, and one only the board.
    assert!(
        docker("ps --format {{.Names}}")
            .lines()
            .any(|name| name.starts_with("jobrun-hold.0-1-2-3.") && name.ends_with(&rack.kind))
    );
    let outsider = Sandbox::new();
    rack.share_with(outsider.env("DOCKER_HOST", "unix:///nowhere"));
    let check = format!("phases: [{{run: '! grep -qsa \"^sleep.{seconds}\" /proc/[0-9]*/cmdline'}}]");
    let mut next = outsider.job(&rack.job("count: 1", &check)).start("job.yml --runner host");
    next.wait_for(&format!("run {run} (bash by "));
    assert!(docker(&format!("ps -f label=jobrun.run={run} --format {{{{.Names}}}}")).starts_with("jobrun-hold."));
    sandbox.write("remove", "");
    next.finish().passes();
    eventually("the cleanup", || sandbox.remains(&run).is_empty());
}

#[test]
fn gpus_cdi_names_and_privileges_get_leased_cards_on_an_engine_that_has_them() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engine = engine_with_gpus(&sandbox);
    let device =
        |id| serde_json::json!({"name": format!("GPU-{id}a"), "containerEdits": {"env": [format!("CDI{id}=yes")]}});
    let spec = serde_json::json!({"cdiVersion": "0.5.0", "kind": "example.com/gpu", "devices": Vec::from_iter((0..4).map(device))});
    std::fs::write(engine.path("cdi/cards.json"), spec.to_string()).unwrap();
    let mut config = rack.config();
    config["device_kinds"][&rack.kind]["cdi"] = "example.com/gpu".into();
    config["wrap"] = serde_json::json!({"no_cards": ["*/busybox"]});
    sandbox.config(&config.to_string()).write("rack/busy0", "");
    let script = r#"show='echo "$0: $NVIDIA_VISIBLE_DEVICES|$VISIBLE|$JOBRUN_DEVICES|$CDI0$CDI1|"'
        docker run --rm --gpus device=0 test/full sh -c "$show" gpus
        docker run --rm --device example.com/gpu=0 test/full sh -c 'echo "cdi: $CDI0|$CDI1"'
        docker run --rm --privileged test/busybox:latest sh -c "$show" harmless
        c=$(docker run -d --privileged test/full sleep 600); docker exec $c sh -c "$show" privileged
        docker exec -e VISIBLE=0,1 $c sh -c "$show" exec"#;
    let ran = sandbox.wrap("", script).finish();
    ran.passes().says("gpus: 1||1||").says("cdi: |yes").says("harmless: ||||");
    ran.says("privileged: |1,2,3|1,2,3||").says("exec: |1,2|").says("card 0 was skipped");
    assert_eq!(engine.everything(), [""; 0]);
}

#[test]
fn a_link_to_a_node_and_a_container_of_no_runs_take_leases_too() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let link = format!("{}/link", rack.nodes);
    std::os::unix::fs::symlink("card0", &link).unwrap();
    let [stopped, running] =
        ["create", "run -d"].map(|verb| docker(&format!("{verb} --device {}/card2 test/full sleep 600", rack.nodes)));
    let job = holder(&sandbox, &rack, 4);
    let scripts = [
        format!("run --rm --device {link} test/full true"),
        format!("start {stopped}"),
        format!("exec {running} true"),
    ];
    let mut waiters = scripts.map(|script| sandbox.wrap("", &format!("docker {script}")));
    waiters.iter_mut().for_each(|waiter| _ = waiter.wait_for("waiting for 1"));
    sandbox.write("rack/free", "");
    job.finish().passes();
    let cards = waiters.map(|waiter| waiter.finish().passes().result["devices"].to_string());
    assert_eq!(cards[1..], [r#"["2"]"#; 2]);
    docker(&format!("rm -f {stopped} {running}"));
}

/// Its default runtime is the vendor's, which here does nothing of its own.
fn engine_with_runtime(sandbox: &Sandbox, rack: &Rack) -> Engine {
    let engine = Engine::configured(sandbox.root(), &Engine::kind(), |directory| {
        std::fs::write(directory.join("setup"), "ln -s /bin/true /usr/bin/nvidia-container-runtime-hook").unwrap();
        let settings = r#"{"default-runtime": "vendor", "runtimes": {"vendor": {"path": "runc"}}}"#;
        std::fs::write(directory.join("extra.json"), settings).unwrap();
    });
    let mut config = rack.config();
    let more = serde_json::json!({"runtime": "vendor", "runtime_env": "CARDS", "driver_only": "none", "unset_means_all": true});
    config["device_kinds"][&rack.kind].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    sandbox.config(&config.to_string()).env("DOCKER_HOST", engine.address());
    engine
}

#[test]
fn a_container_that_cannot_use_cards_takes_none_and_one_that_takes_all_unasked_is_told_why() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engine = engine_with_runtime(&sandbox, &rack);
    let base = Engine::shared().path("busybox.tar");
    for name in ["test/toolkit", "testcontainers/ryuk:0.1"] {
        engine.docker(&format!("import -c 'ENV CARDS=all' {} {name}", base.display()));
    }
    let job = holder(&sandbox, &rack, 4);
    let script = r#"show() { docker run --rm "$@" sh -c 'echo "$CARDS|$NVIDIA_VISIBLE_DEVICES|$JOBRUN_DEVICES"'; }
        is 'void||' show test/full; is 'void||' show --privileged --gpus all testcontainers/ryuk:0.1
        is 'none|none|' show --gpus all -e VISIBLE= test/toolkit
        is '0||' show --runtime runc -e VISIBLE=0 -e CARDS=0 test/full
        fails show -e CARDS=first test/full; show -e XPU_VISIBLE_DEVICES=0 test/full
        echo "so far $SECONDS"; is '0,1,2,3||0,1,2,3' show test/toolkit"#;
    let mut wrapped = sandbox.script("", script);
    wrapped.wait_for("so far").wait_for("put its image in wrap.no_cards").wait_for("waiting for all");
    sandbox.write("rack/free", "");
    job.finish().passes();
    let ran = wrapped.finish();
    ran.passes().says("since it asks for none; CARDS does that").says("card `first` means");
    ran.says("has XPU_VISIBLE_DEVICES, which jobrun does not lease");
}

#[test]
fn a_container_is_told_why_it_gets_other_cards_than_it_names() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let run = |flags: &str, arguments: &str| {
        sandbox
            .wrap(flags, &(helpers(&rack) + &format!(r#"docker run --rm {arguments} test/full sh -c "$got" it"#)))
            .finish()
    };
    sandbox.jobrun(&format!("devices drain {}:0 --reason fan", rack.kind)).exits(0);
    run("", "$(card 0)").passes().says("names 0 of the").says("and gets card 1");
    run("", &format!("--device {}", rack.nodes)).passes().says("gets cards 1,2,3, and not all 4").says("fan");
    sandbox.jobrun(&format!("devices undrain {}:0", rack.kind)).exits(0);
    run(&format!("--devices {}:2", rack.kind), "")
        .passes()
        .says("gets those of --devices")
        .says("it got 0,1 card0 card1.");
    sandbox.env("VISIBLE", "2,3");
    run("", "$(card 2)").passes().says("cards 2,3, by VISIBLE=2,3");
}

#[test]
fn a_refusal_of_cards_and_a_restart_of_the_engine_are_the_machines_fault() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engine = sandbox.own_engine();
    sandbox.write("rack/sick0", "Reset");
    let ran = sandbox.wrap("", &(helpers(&rack) + "docker run $(card 0 1 2 3) test/full true || exit 3")).finish();
    assert_eq!(ran.ends("fault", 3, "3 can be used here").result["fault"], "device");
    let recovers = "docker run $(card 0 1 2 3) test/full true || docker run test/full false";
    sandbox.wrap("", &(helpers(&rack) + recovers)).finish().ends("failed", 1, "code 1");

    let mut started = sandbox
        .script("", "docker run -d --name box test/full sleep 600; echo ready; await back; docker exec box true");
    started.wait_for("ready\n");
    engine.kill();
    sandbox
        .wrap("", "docker run test/full true")
        .wait()
        .exits(125)
        .says("exited with code 125: cannot reach the engine");
    engine.up();
    sandbox.write("point-back", "");
    assert_eq!(started.finish().ends("fault", 1, "the engine was restarted").result["fault"], "engine");
}

#[test]
fn a_command_that_gives_up_its_wait_has_not_failed_its_tests() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let job = holder(&sandbox, &rack, 4);
    let mut wrapped =
        sandbox.script("", &(helpers(&rack) + "docker run $(card 0) test/full true & await go; kill -9 $!; wait $!"));
    wrapped.wait_for("waiting for 1");
    sandbox.write("point-go", "");
    wrapped.finish().ends("fault", 137, "a client gave up");
    sandbox.write("rack/free", "");
    job.finish().passes();
}

#[test]
fn a_job_inside_a_command_does_not_wait_for_the_commands_containers() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: 1", "phases: [{run: ':'}]"));
    let script = format!("docker run -d $(card 0 1 2 3) test/full sleep 600; {} job.yml", binary());
    sandbox.wrap("", &(helpers(&rack) + &script)).finish().exits(125).says("the same command does not hold already");
}
