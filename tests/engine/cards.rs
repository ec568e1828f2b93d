//! One job and its cards: what it is given and told, when, and what happens when one is unhealthy.

use std::collections::HashSet;

use serde_json::json;

use crate::support::*;

const TELL: &str = r#"'echo "<$JOBRUN_DEVICES|$VISIBLE|$NODES|$SDK>"'"#;

/// The volumes that the engine named itself and no container uses. They have no label to find them by.
fn stray_volumes() -> HashSet<String> {
    docker("volume ls -q -f dangling=true").lines().filter(|name| name.len() == 64).map(str::to_owned).collect()
}

#[test]
fn an_unprivileged_container_has_its_cards_only_while_it_needs_them_and_keeps_every_file() {
    let sandbox = Sandbox::unprivileged();
    let rack = Rack::new(&sandbox);
    sandbox.sh("mkdir src; touch src/fetched rack/busy0 rack/busy2");
    let image = import_image(&sandbox, "full", &["VOLUME /declared"]);
    let seconds = unique_seconds();
    let stray_before = stray_volumes();
    let places = "/bin /workspace /cache /declared /anonymous /nameless /memory /dev/shm $HOME";
    let ran = sandbox.run(&rack.job("count: 2", &format!(
        "container: {{image: {image}, options: '-v /anonymous --mount dst=/nameless --tmpfs /memory'}}
sources: {{s: {{path: src}}}}\ncaches: {{c: /cache}}\nartifacts: [/memory/*]\nphases:
  - run: {TELL}
  - run: 'for d in {places}; do touch $d/built; done; rm fetched /bin/yes; sleep {seconds} &'
  - {{needs_devices: true, run: {TELL}}}
  - needs_devices: true
    env: {{FACTS: '${{{{ devices.count }}}} ${{{{ devices.capability }}}} ${{{{ devices.ids | join(\"+\") }}}}'}}
    run: echo \"<$FACTS>\"; head -c1 {1}/ctl >/dev/null; if touch {0}/driver; then exit 1; fi; for d in {places}; do mv $d/built $d/tested; done
  - run: {TELL}
  - run: for d in {places}; do [ -e $d/tested -a ! -e $d/built ]; done; [ ! -e fetched -a ! -e /bin/yes ]; df -k /dev/shm",
        rack.directory, rack.nodes
    )));
    ran.passes().says("<2 8.0,8.1 1+3>").says(" 16777216 ").says("card 0 was skipped: process 77 train is using it");
    let told: Vec<_> = ran.stdout.lines().filter(|line| line.contains("|ready>")).collect();
    assert_eq!(told, ["<||card*|ready>", "<1,3|0,1|card1 card3|ready>", "<||card*|ready>"]);
    assert_eq!(json!([ran.result["devices"], ran.result["artifacts"]]), json!([["1", "3"], ["memory/tested"]]));
    let held = ran.result["leases"][0]["seconds"].as_f64().unwrap();
    assert!((ran.result["device_seconds"].as_f64().unwrap() - 2.0 * held).abs() < 0.01 && held > 0.0);
    ran.says("cards: 1,3; held for");
    eventually("no stray volume", || stray_volumes().is_subset(&stray_before));
}

#[test]
fn a_user_who_is_not_root_finds_the_next_container_as_they_left_the_last() {
    let sandbox = Sandbox::unprivileged();
    let rack = Rack::new(&sandbox);
    let look = "{ hostname; whoami; stat -c '%a %u' /t /dev/shm; } >>seen; touch /t/$$";
    for options in ["", "--cap-drop ALL"] {
        let ran = sandbox.run(&rack.job("count: 1", &format!(
            "container: {{image: test/full, user: host, options: '--tmpfs /t {options}'}}\nphases:
  - run: \"{look}\"\n  - {{needs_devices: true, run: \"{look}\"}}\n  - run: \"{look}; sort seen | uniq -c | grep -c ' [36] '; ls /t | wc -l\""
        )));
        ran.passes().says("\n3\n3\n").never_says("warning");
    }
}

#[test]
fn a_kill_while_the_files_are_being_saved_leaves_no_image() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let proxy = EngineProxy::start(&sandbox, |_| None);
    sandbox.job(
        &rack.job("count: 1", "phases: [{run: head -c 300000000 /dev/zero >/big}, {needs_devices: true, run: x}]"),
    );
    let started = sandbox.start("job.yml");
    eventually("the commit", || proxy.requests().iter().any(|request| request.path.contains("/commit")));
    std::thread::sleep(std::time::Duration::from_millis(200));
    started.signal(nix::sys::signal::SIGKILL);
    let run = started.wait().run;
    let reaping = || command_lines().iter().any(|line| line.contains(&format!("jr-watchdog {run}")));
    eventually("the watchdog", reaping);
    eventually("the watchdog's end", || !reaping());
    assert_eq!(sandbox.remains(&run), [""; 0]);
}

#[test]
fn no_card_is_taken_for_work_that_does_not_happen() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    for (devices, phases, code) in [
        ("count: 0", format!("[{{needs_devices: true, run: {TELL}}}]"), 0),
        ("count: 1", "[{run: exit 7}, {needs_devices: true, run: 'true'}]".into(), 7),
        (
            "count: 1",
            "[{needs_devices: true, if: false, run: 'true'}, {needs_devices: true, each: [], allow_empty: true, run: 'false'}]".into(),
            0,
        ),
    ] {
        let ran = sandbox.run(&rack.job(devices, &format!("phases: {phases}")));
        assert_eq!(ran.exits(code).never_says("devices: took").result["device_seconds"], 0.0);
    }
    let failing = "phases: [{needs_devices: true, run: exit 8}, {when: failure, run: echo dump}, {needs_devices: true, run: 'true'}]";
    let ran = sandbox.run(&rack.job("count: 1", failing));
    assert!(ran.exits(8).says("gave back").stdout.find("gave back") < ran.stdout.find("dump"), "{ran}");
}

#[test]
fn a_sick_card_is_passed_over_and_too_few_healthy_ones_are_a_fault() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.sh("echo Reset >rack/sick0; touch rack/broken1 rack/old-driver");
    let job = |count: &str| rack.job(count, &format!("phases: [{{run: {TELL}}}]"));
    let ran = sandbox.run(&job("count: all"));
    ran.passes()
        .says("<2,3|0,1|card2 card3|ready>")
        .says("card 0 is unhealthy, and was skipped: it needs this to recover: Reset");
    ran.says("card 1 is unhealthy, and was skipped: its check exited with 3: no answer");
    sandbox.run(&job("count: 3")).faults("device", "2 can be used here; card 0 is unhealthy");
    sandbox.run(&job("count: 4")).faults("device", "wants 4 of the").never_says("container:");
    sandbox.sh("rm rack/sick0 rack/broken1");
    rack.with_nodes("card{1,2,3} ctl").share_with(&sandbox);
    sandbox.run(&job("count: 1")).passes().says("<1|").says("card0 does not exist");
}

#[test]
fn a_job_that_requires_all_cards_does_not_run_on_fewer() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.job(&rack.job("count: all, require_all: true", &format!("phases: [{{run: {TELL}}}]")));
    sandbox.jobrun("job.yml").passes().says("<0,1,2,3|");
    for (file, reason) in [
        ("sick3", "but card 3 is unhealthy"),
        ("busy3", "but card 3 is not free: process 77"),
        ("broken3", "but card 3 is unhealthy: its check exited with 3"),
    ] {
        sandbox.write(&format!("rack/{file}"), "Reset");
        sandbox.jobrun("job.yml").faults("device", reason).never_says("|ready>");
        sandbox.sh(&format!("rm rack/{file}"));
    }
    sandbox.env("VISIBLE", "0,1,2").jobrun("job.yml").faults("device", "card 3 is not in VISIBLE=0,1,2");
}

#[test]
fn a_failure_is_the_cards_fault_only_if_one_of_its_own_is_sick_afterwards() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let run = |script: &str| {
        sandbox.sh("rm -f rack/sick* rack/broken*");
        sandbox.run(&rack.job("count: 2", &format!("phases: [{{retry: {{attempts: 2}}, run: '{script}; exit 8'}}]")))
    };
    run("echo Reboot >/rack/sick3").ends("failed", 8, "exited with 8");
    run("echo Reboot >/rack/sick1").faults("device", "exited with 8, and card 1 is unhealthy").never_says("attempt 2");
    run("touch /rack/broken0").faults("device", "card 0 is unhealthy: its check exited with 3");
}

#[test]
fn a_tool_that_hangs_or_fails_is_a_device_fault() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut config = rack.config();
    config["limits"] = json!({"idle": "4s"});
    sandbox.config(&config.to_string()).job(&rack.job("count: 1", "phases: [{run: 'true'}]")).sh("touch rack/hang");
    sandbox.jobrun("job.yml").faults("device", "nvidia-smi gave no answer for 4s");
    sandbox.tool("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18");
    sandbox.jobrun("job.yml").faults("device", "it said: Failed to initialize NVML");
}

/// `scripts/test` leaves these out on an engine that cannot start such a container.
mod privileged {
    use super::*;

    #[test]
    fn a_privileged_container_stays_and_is_told_the_hosts_numbers() {
        let sandbox = Sandbox::new();
        let seconds = unique_seconds();
        let rack = Rack::new(&sandbox);
        sandbox.env("VISIBLE", "1,GPU-3");
        let ran = sandbox.run(&rack.job("count: all", &format!(
        "container: {{image: test/full, options: --privileged}}\nenv: {{VISIBLE: 0}}\nphases:
  - run: hostname >first; echo \"<$JOBRUN_DEVICES|$VISIBLE>\"
  - {{needs_devices: true, run: 'echo \"<$JOBRUN_DEVICES|$VISIBLE>\"; setsid sleep {seconds} &'}}
  - run: '[ $(hostname) = $(cat first) ]; echo \"<$JOBRUN_DEVICES|$VISIBLE>\"; ! ps -o args | grep \"^sleep {seconds}\"'"
    )));
        let told: Vec<_> = ran.passes().stdout.lines().filter(|line| line.starts_with('<')).collect();
        assert_eq!(told, ["<|>", "<1,3|1,3>", "<|>"]);
        sandbox.write("rack/sick0", "Reset");
        sandbox.jobrun("job.yml").passes().says("<1,3|GPU-1a,GPU-3a>");
    }
}
