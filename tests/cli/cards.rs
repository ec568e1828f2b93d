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
    assert_eq!(sandbox.read("calls").len(), 1);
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
