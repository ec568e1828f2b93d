//! Cards on the `host` runner. A script stands in for `nvidia-smi`.

use crate::support::*;

/// It counts its calls in the file `calls`, and first runs the file `mood`.
const SMI: &str = r#"echo >>$HOME/calls; [ ! -e $HOME/mood ] || . $HOME/mood
case $1 in
  --query-gpu=*) printf 'index, name, memory.total [MiB], memory.used [MiB], uuid\n0, Card, 1000 MiB, 0 MiB, GPU-a\n' ;;
  *) echo 'gpu_uuid, pid, process_name' ;;
esac"#;

/// Gives the `devices` line of a job that wants the sandbox's one card.
fn one_card(sandbox: &Sandbox, idle: &str) -> String {
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.tool("nvidia-smi", SMI);
    sandbox.config(&format!("limits: {{idle: {idle}}}\ndevice_kinds: {{{kind}: {{tool: nvidia-smi}}}}"));
    format!("devices: {{kind: {kind}}}")
}

#[test]
fn a_slow_tool_does_not_turn_failures_into_a_fault_and_is_asked_once() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "2s");
    let ran = sandbox.run(&format!(
        "{devices}\nphases:
  - run: echo exec sleep 600 >$HOME/mood; rm $HOME/calls
  - {{each: [a, b, c, d, e, f], max_parallel: 3, run: exit 7}}"
    ));
    ran.ends("failed", 7, "").says("warning: it is not known whether the cards are healthy");
    // Once for all six failures, and perhaps once to sample the card's use.
    assert!([1, 2].contains(&sandbox.read("calls").len()));
}

#[test]
fn stats_show_which_job_holds_cards_without_using_them() {
    let sandbox = Sandbox::on_host();
    let kind = one_card(&sandbox, "20s").replace("devices: {kind: ", "").replace('}', "");
    // The tool is asked a second time only when the first sample has been counted.
    let script = "rm calls; until [ \"$(cat calls | wc -l)\" -gt 2 ]; do sleep 0.1; done";
    sandbox.wrap(&format!("--devices {kind}:1 --name idle"), script).finish().passes();
    let hold = &sandbox.jobrun("stats --json").json()["holds"][0];
    assert!(hold["job"] == "idle" && hold["held_seconds"].as_f64() > Some(3.0), "{hold}");
    assert_eq!(hold["unused_seconds"], hold["held_seconds"]);
    sandbox.jobrun("stats").says("Card time by job").says("100.0%\n");
}

#[test]
fn a_tool_that_fails_for_a_moment_ends_no_job() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "20s");
    sandbox.write("once", "rm $HOME/mood; echo 'Failed to initialize NVML: Unknown Error'; exit 255");
    sandbox.sh("cp once mood");
    let phases = "[{run: cp $HOME/once $HOME/mood}, {needs_devices: true, run: cp $HOME/once $HOME/mood; exit 7}]";
    sandbox.run(&format!("{devices}\nphases: {phases}")).ends("failed", 7, "phase2");
}

#[test]
fn a_cdi_kind_without_its_class_is_refused() {
    Sandbox::on_host().config("device_kinds: {gpu: {cdi: nvidia}}").jobrun("check").is_refused("VENDOR/CLASS");
}

#[test]
fn a_killed_run_keeps_its_items_output_and_its_time_on_cards() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "20s");
    sandbox.job(&format!(
        "{devices}\nphases: [{{name: t, each: [a, b], per_device: 2, run: 'echo \"<$JOBRUN_ITEM>\"; sleep 600'}}]"
    ));
    let started = sandbox.start("job.yml");
    eventually("both items", || sandbox.sh("cat home/work/*/*/log-* 2>/dev/null | grep -c '<.>' || true") == "2");
    started.signal(nix::sys::signal::SIGKILL);
    let ran = started.wait();
    eventually("the watchdog", || sandbox.remains(&ran.run).is_empty());
    let log = String::from_utf8(ran.log()).unwrap();
    assert!(log.contains("t [a]: jobrun was killed; its log follows\n<a>\n") && log.contains("<b>"), "{log}");
    assert!(sandbox.result(&ran.run)["device_seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn ps_says_what_a_run_waits_for() {
    let sandbox = Sandbox::on_host();
    sandbox.job(&format!("{}\nphases: [{{run: echo holding; sleep 600}}]", one_card(&sandbox, "20s")));
    let mut holder = sandbox.start("job.yml");
    holder.wait_for("holding");
    let mut waiter = sandbox.start("job.yml");
    waiter.wait_for("waiting for");
    sandbox.jobrun("ps").says("waiting for 1 of the kind");
    holder.signal(nix::sys::signal::SIGTERM);
    waiter.wait_for("holding");
    sandbox.jobrun("ps").says("phase1").never_says("waiting");
    waiter.signal(nix::sys::signal::SIGTERM);
    holder.finish();
    waiter.finish();
}

#[test]
fn two_kinds_with_the_same_node_lease_it_once() {
    let sandbox = Sandbox::on_host();
    let node = sandbox.write("card0", "").with_file_name("card{id}");
    let [one, two] = ["one", "two"].map(|name| format!("{name}{}", fastrand::u32(..)));
    sandbox.config(&format!("device_kinds: {{{one}: &kind {{node: '{}'}}, {two}: *kind}}", node.display()));
    let mut holder =
        sandbox.job(&format!("devices: {{kind: {one}}}\nphases: [{{run: echo holding; sleep 600}}]")).start("job.yml");
    holder.wait_for("holding");
    sandbox
        .run(&format!("devices: {{kind: {two}, wait: 1s}}\nphases: [{{run: 'true'}}]"))
        .faults("device", "holds card 0");
    holder.signal(nix::sys::signal::SIGTERM);
    holder.finish();
}

/// Gives the name of a kind with four cards in pairs, which needs no tool.
fn four_cards(sandbox: &Sandbox) -> String {
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.sh("touch card{0,1,2,3}");
    sandbox
        .config(&format!("device_kinds: {{{kind}: {{node: '{}/card{{id}}', blocks: [2]}}}}", sandbox.root().display()));
    kind
}

#[test]
fn a_drained_card_goes_to_no_job_until_it_is_undrained() {
    let sandbox = Sandbox::on_host();
    let kind = four_cards(&sandbox);
    sandbox.job(&format!("devices: {{kind: {kind}, count: 2}}\nphases: [{{run: 'echo \"<$JOBRUN_DEVICES>\"'}}]"));
    sandbox.jobrun(&format!("devices drain {kind}:9")).is_refused("has no kind");
    sandbox.jobrun("devices drain 1").is_refused("KIND:ID");
    sandbox.jobrun(&format!("devices drain {kind}:1,2 --reason 'a bad fan'")).exits(0).says("cards 1,2: drained");
    sandbox.jobrun("devices").says(": a bad fan");
    let mut waiter = sandbox.start("job.yml");
    waiter.wait_for("card 1: drained by ");
    sandbox.jobrun(&format!("devices undrain {kind}:2")).exits(0);
    waiter.finish().passes().says("<2,3>");
    sandbox.jobrun(&format!("devices undrain {kind}:1")).exits(0);
    sandbox.jobrun("job.yml").passes().says("<0,1>");
}

/// Cards that are found by the files `nodes/card0` to `nodes/card2`. The runner `few` has only the first.
fn three_cards_by_their_nodes(sandbox: &Sandbox) -> String {
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.sh("mkdir nodes; touch nodes/card{0,1,2}");
    sandbox.config(&format!(
        "device_kinds: {{{kind}: {{node: '{}/card{{id}}', visible_env: VISIBLE}}}}
runners: {{few: {{host: true, devices: {{{kind}: [0]}}}}}}",
        sandbox.path("nodes").display()
    ));
    kind
}

#[test]
fn a_drain_of_all_holds_for_cards_that_were_unlisted_hidden_or_lost() {
    let sandbox = Sandbox::without_engine();
    let kind = three_cards_by_their_nodes(&sandbox);
    sandbox.job(&format!("devices: {{kind: {kind}, count: all}}\nphases: [{{run: 'echo \"<$JOBRUN_DEVICES>\"'}}]"));
    let mut drain = sandbox.command(&format!("devices drain {kind}:all --reason 'a new driver'"));
    drain.env("VISIBLE", "0");
    sandbox.spawn(drain).finish().exits(0).says(&format!("few: all {kind} cards: drained"));

    sandbox.sh("touch nodes/card{3,4}");
    let mut waiter = sandbox.start("job.yml --runner host");
    waiter.wait_for("card 4: drained by ");
    sandbox.jobrun(&format!("devices undrain {kind}:1")).exits(0);
    waiter.finish().passes().says("<1>");
    sandbox.jobrun(&format!("devices undrain {kind}:3")).exits(0);
    sandbox.jobrun("job.yml --runner host").passes().says("<1,3>");
    sandbox.jobrun(&format!("devices drain {kind}:3 --runner host")).exits(0);
    sandbox.jobrun("job.yml --runner host").passes().says("<1>");

    sandbox.jobrun(&format!("devices undrain {kind}:ALL")).exits(0);
    sandbox.jobrun("job.yml --runner host").passes().says("<0,1,2,3,4>");
    sandbox.jobrun(&format!("devices drain {kind}:all,1")).is_refused("KIND:all");
}

#[test]
fn doctor_tells_of_drains_and_counts_drained_cards_neither_as_usable_nor_as_a_failure() {
    let sandbox = Sandbox::without_engine();
    let kind = three_cards_by_their_nodes(&sandbox);
    sandbox.jobrun(&format!("devices drain {kind}:0,2 --runner host --reason 'a bad fan'")).exits(0);
    let some = sandbox.jobrun("doctor --runner host");
    sandbox.sh("rm nodes/card0");
    let broken = sandbox.jobrun("doctor");
    sandbox.jobrun(&format!("devices drain {kind}:all --reason 'a new driver'"));
    let all = sandbox.jobrun("doctor --runner host");
    sandbox.jobrun(&format!("devices undrain {kind}:all"));

    some.exits(0).says("card 1 can be used").says("cards 0,2: drained by ").says(": a bad fan");
    some.says(&format!("`jobrun devices undrain {kind}:0,2 --runner host`"));
    broken.exits(0).says("card 0: drained by ");
    all.exits(0).says("all cards: drained by ").never_says("can be used").never_says("cards 1,2");
    sandbox.jobrun("doctor").exits(125).says("card 0 is unhealthy").never_says("drained");
}

#[test]
fn doctor_asks_for_a_driver_only_if_the_config_expects_cards() {
    let sandbox = Sandbox::without_engine();
    sandbox.config("runners: {builder: {host: true}}");
    sandbox.jobrun("doctor").exits(0).says("only jobs without cards run here").never_says("driver");
    sandbox.config("runners: {gpus: {host: true, devices: {corex: all}}}");
    sandbox.jobrun("doctor").exits(0).says("install the vendor's driver");
}

#[test]
fn all_cards_can_be_drained_while_their_tool_fails() {
    let sandbox = Sandbox::on_host();
    let kind = one_card(&sandbox, "20s").replace("devices: {kind: ", "").replace('}', "");
    sandbox.write("mood", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 255");
    let drained = sandbox.jobrun(&format!("devices drain {kind}:all --reason 'a new driver'"));
    sandbox.sh("rm mood");
    let listed = sandbox.jobrun("devices");
    sandbox.jobrun(&format!("devices undrain {kind}:all")).exits(0);
    assert!(drained.exits(0).stderr.contains("the drain holds for those that appear"), "{drained}");
    listed.says(": a new driver");
}

#[test]
fn devices_shows_the_queue_in_the_order_of_priority_and_how_long_cards_are_held_at_most() {
    let sandbox = Sandbox::on_host();
    let kind = four_cards(&sandbox);
    sandbox.job(&format!(
        "timeout: 2h\ndevices: {{kind: {kind}, count: all}}\nphases: [{{run: echo holding; sleep 600}}]"
    ));
    let mut runs = Vec::new();
    for (flags, words) in
        [("", "holding"), ("--priority LOW", "waiting"), ("", "waiting"), ("--priority high", "waiting")]
    {
        runs.push(sandbox.start(&format!("job.yml {flags}")));
        runs.last_mut().unwrap().wait_for(words);
    }
    let listing = &sandbox.jobrun("devices --json").json()[0];
    let queue =
        Vec::from_iter(listing["queue"].as_array().unwrap().iter().map(|waiter| waiter["run"].as_str().unwrap()));
    assert_eq!(queue, [3, 2, 1].map(|index| runs[index].run_id().unwrap()));
    let until: jiff::Timestamp = listing["cards"][3]["until"].as_str().unwrap().parse().unwrap();
    assert!((7100..7210).contains(&(until.as_second() - jiff::Timestamp::now().as_second())), "{until}");
    sandbox.jobrun("devices").says("at the latest").says(", high priority");
    for run in runs.into_iter().rev() {
        run.signal(nix::sys::signal::SIGTERM);
        run.finish();
    }
}

#[test]
fn items_and_runs_side_by_side_have_their_own_slots_and_ports() {
    let sandbox = Sandbox::on_host();
    sandbox.job(
        "phases: [{each: [a, b, c], max_parallel: 3, run: 'echo $JOBRUN_SLOT $JOBRUN_PORT >>$BOX/given; until [ $(wc -l <$BOX/given) = 6 ]; do sleep 0.05; done'}]",
    );
    [(); 2].map(|()| sandbox.start("job.yml")).map(Started::finish).iter().for_each(|ran| _ = ran.passes());
    assert_eq!(sandbox.sh("cut -d' ' -f1 given | sort | xargs"), "0 0 1 1 2 2");
    let ports =
        Vec::from_iter(sandbox.sh("cut -d' ' -f2 given | sort -n").lines().map(|port| port.parse::<u16>().unwrap()));
    assert!(ports.windows(2).all(|pair| pair[0] + 16 <= pair[1]), "{ports:?}");
}

#[test]
fn mistakes_in_a_lists_keys_are_refused_before_the_job_starts() {
    let sandbox = Sandbox::on_host();
    let devices = format!("devices: {{kind: {}, count: 2}}", four_cards(&sandbox));
    for (keys, words) in [
        ("each: [1, 4], item_devices: '${{ item }}'", "the item 4 needs 4 cards, and the job asks for 2"),
        ("each: [a], item_devices: '${{ item }}'", "`a` is not a whole number"),
        ("each: [a], item_devices: 1, per_device: 1", "per_device"),
        ("estimate: 5m", "`estimate` has no meaning without `each`"),
    ] {
        sandbox.run(&format!("{devices}\nphases: [{{run: x, {keys}}}]")).is_refused(words);
    }
    sandbox
        .config("device_kinds: {npu: {blocks: [2, 5]}}")
        .jobrun("check")
        .is_refused("blocks of 2 do not fill a block of 5");
}

#[test]
fn items_that_fail_together_share_their_questions_to_the_tool() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "20s");
    let items = Vec::from_iter(0..32);
    let phases = format!("phases: [{{run: rm $HOME/calls}}, {{each: {items:?}, max_parallel: 4, run: exit 7}}]");
    sandbox.run(&format!("{devices}\n{phases}")).exits(7);
    let calls = sandbox.read("calls").len();
    assert!(calls < 24, "{calls}");
}

#[test]
fn the_debug_log_says_what_a_lease_waits_for() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "20s");
    let mut holder = sandbox.job(&format!("{devices}\nphases: [{{run: echo holding; sleep 600}}]")).start("job.yml");
    let run = holder.wait_for("holding\n").run_id().unwrap();
    let ran = sandbox
        .env("JOBRUN_LOG", "debug")
        .run(&format!("{}, wait: 1s}}\nphases: [{{run: x}}]", devices.trim_end_matches('}')));
    let explains = |line: &str| [&ran.run, "lease{", &format!("run {run}")].iter().all(|words| line.contains(*words));
    assert!(ran.stderr.lines().any(explains), "{ran}");
}

#[test]
fn a_run_inside_a_job_does_not_wait_for_that_jobs_card() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "20s");
    sandbox.write("inner.yml", format!("{devices}\nphases: [{{run: 'true'}}]"));
    let inner = format!("JOBRUN_CONFIG=$BOX/config.yml {} $BOX/inner.yml", binary());
    sandbox.run(&format!("{devices}\nphases: [{{run: '{inner}'}}]")).says("does not hold already").ends(
        "failed",
        1,
        "exited with 125",
    );
}

#[test]
fn ps_shows_the_holders_of_other_homes() {
    let sandbox = Sandbox::on_host();
    let devices = one_card(&sandbox, "20s");
    let mut holder = sandbox.job(&format!("{devices}\nphases: [{{run: echo holding; sleep 600}}]")).start("job.yml");
    let run = holder.wait_for("holding\n").run_id().unwrap();
    let other = Sandbox::on_host();
    other.env("JOBRUN_CONFIG", sandbox.path("config.yml").display());
    other.jobrun("ps").says(&run);
    other.jobrun(&format!("cancel {run}")).exits(0);
    holder.finish().exits(130);
}

#[test]
fn memory_alone_makes_a_card_busy_unless_it_holds_the_file_cache_or_the_config_allows_it() {
    let sandbox = Sandbox::on_host();
    sandbox.tool(
        "nvidia-smi",
        r"case $1 in
  --query-gpu=*) echo 'index, name, memory.total [MiB], memory.used [MiB], uuid'
    printf '%s, NVIDIA %s, 97871 MiB, %s MiB, GPU-%s\n' 0 'GH200 480GB' 60000 a 1 GB200 60000 b 2 GB200 9 c 3 H200 3000 d ;;
  *) printf 'gpu_uuid, pid, process_name\nGPU-c, 77, train\n' ;;
esac",
    );
    let busy = |keys: &str| {
        sandbox.config(&format!("device_kinds: {{cuda: {{tool: nvidia-smi, {keys}}}}}"));
        let listing = sandbox.jobrun("devices --json").json();
        [0, 1, 2, 3].map(|id| listing[0]["cards"][id]["busy"].is_string())
    };
    assert_eq!(busy(""), [false, false, true, true]);
    assert_eq!(busy("idle_memory: 4G"), [true, true, true, false]);
}

/// The `rocm` here is a config's own, and replaces the built-in one.
#[test]
fn only_a_phase_without_cards_gets_the_variables_of_other_kinds() {
    let sandbox = Sandbox::without_engine();
    sandbox.config(
        "runners: {host: {host: true, devices: {rocm: [129], hygon: [130], kunlun: [1]}}}
device_kinds:
  rocm: {node: '/dev/dri/renderD{id}', first_id: 128, visible_env: ROCR_VISIBLE_DEVICES}
  hygon: {node: '/dev/dri/renderD{id}', first_id: 128, visible_env: HIP_VISIBLE_DEVICES}
  kunlun: {node: '/dev/xpu{id}', visible_env: XPU_VISIBLE_DEVICES}",
    );
    let show = r#"'echo "<$(env | grep -E "^(CUDA|HIP|ROCR|XPU)_VIS" | sed s/_VISIBLE_DEVICES// | sort | xargs)>"'"#;
    for (kind, told) in [("rocm", "<ROCR=1>"), ("hygon", "<HIP=2>"), ("kunlun", "<XPU=1>")] {
        let phases = format!("phases: [{{run: {show}}}, {{run: {show}, needs_devices: true}}]");
        sandbox
            .run(&format!("devices: {{kind: {kind}}}\n{phases}"))
            .passes()
            .says("<CUDA= HIP= ROCR= XPU=>")
            .says(told);
    }
}
