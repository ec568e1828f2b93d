//! Machines that share one home.
//!
//! Each has its own host name, boot id and FUSE mount of the home. So they share neither locks nor cached pages, as with
//! NFS that is mounted with local locks. All have one machine id, as clones do.

use std::{os::unix::fs::symlink, process::Command};

use serde_json::Value;

use crate::support::{cache::archive, *};

const SOURCE: &str = "repo: o/r\nsources: {s: {archive: a.tar}}\ncaches: {c: kept}";
const WAIT: &str = "echo waiting; until [ -e $BOX/go ]; do sleep 0.05; done";

struct Machine<'a> {
    sandbox: &'a Sandbox,
    hostname: &'a str,
    /// It has the machine's mount of the directory `server`, and its boot id.
    directory: String,
}

impl<'a> Machine<'a> {
    fn boot(sandbox: &'a Sandbox, hostname: &'a str) -> Self {
        let directory = format!("machine-{}", fastrand::u32(..));
        sandbox.sh(&format!(
            "mkdir -p server nfs {directory}/mount; bindfs server {directory}/mount
             cat /proc/sys/kernel/random/uuid >{directory}/boot_id"
        ));
        // The tests' own helpers find the records through this link.
        symlink("server", sandbox.path("home")).ok();
        Self { sandbox, hostname, directory }
    }

    fn start(&self, line: &str) -> Started<'a> {
        self.start_as(self.hostname, line)
    }

    fn start_as(&self, hostname: &str, line: &str) -> Started<'a> {
        let directory = &self.directory;
        let script = format!(
            "mount --bind {directory}/mount nfs; mount --bind {directory}/boot_id /proc/sys/kernel/random/boot_id
             echo {hostname} >/proc/sys/kernel/hostname; JOBRUN_HOME=$PWD/nfs exec {} {line}",
            binary()
        );
        let mut command = self.sandbox.program("unshare".as_ref(), "--mount --uts sh -ec");
        command.arg(script);
        self.sandbox.spawn(command)
    }

    fn jobrun(&self, line: &str) -> Ran {
        self.start(line).wait()
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        Command::new("umount").arg("-l").arg(self.sandbox.path(&self.directory).join("mount")).status().unwrap();
    }
}

/// With `job.yml`, which waits until there is a file `go`, and `quick.yml`.
fn with_jobs() -> Sandbox {
    let sandbox = Sandbox::on_host();
    archive(&sandbox, "one", 1);
    sandbox.job(&format!("{SOURCE}\nphases: [{{run: 'echo \"<$(ls kept/)>\"'}}]")).sh("mv job.yml quick.yml");
    sandbox.job(&format!("{SOURCE}\nphases: [{{run: 'touch kept/mine; {WAIT}; cat d/f kept/mine'}}]"));
    sandbox
}

fn statuses(machine: &Machine) -> Vec<Value> {
    machine.jobrun("runs --json").json().as_array().unwrap().iter().map(|run| run["status"].clone()).collect()
}

#[test]
fn an_archive_keeps_its_times_and_hard_links_in_a_shared_home() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("echo 1 >a; ln a b; ln a c; touch -d @1000000000 a; tar -cf a.tar a b c");
    sandbox.job("sources: {s: {archive: a.tar}}\nphases: [{run: 'sleep 1.5; stat -c \"<%Y>\" c'}]");
    Machine::boot(&sandbox, "one").jobrun("job.yml").passes().says("<1000000000>");
}

#[test]
fn a_run_keeps_its_files_whatever_another_machine_does_even_one_of_the_same_name() {
    for other in ["gpu-2", "gpu-1"] {
        let sandbox = with_jobs();
        let [first, second] = ["gpu-1", other].map(|name| Machine::boot(&sandbox, name));
        let mut started = first.start("job.yml");
        started.wait_for("waiting");
        sandbox.config("limits: {cache: 1, job_caches: 1}");
        second.jobrun("quick.yml").passes().never_says("dead run");
        second.jobrun("gc").exits(0).never_says("work directory");
        sandbox.write("go", "");
        started.wait().passes().never_says("warning");
    }
}

#[test]
fn the_machine_that_has_the_disk_is_one_of_them() {
    let sandbox = with_jobs();
    let client = Machine::boot(&sandbox, "gpu-1");
    let mut runs = [sandbox.start("job.yml"), client.start("job.yml")];
    runs.iter_mut().for_each(|run| _ = run.wait_for("waiting"));
    for gc in [sandbox.jobrun("gc"), client.jobrun("gc")] {
        gc.exits(0).never_says("removed");
    }
    sandbox.write("go", "");
    runs.into_iter().for_each(|run| _ = run.wait().passes());
}

#[test]
fn a_run_on_a_shared_engine_is_not_swept_by_another_machine() {
    let sandbox = Sandbox::new();
    let [first, second] = ["gpu-1", "gpu-2"].map(|name| Machine::boot(&sandbox, name));
    sandbox.sh("mkdir signs");
    sandbox.job(
        "container: {image: test/full, options: '-v $BOX/signs:/signs'}
phases: [{run: 'echo waiting; until [ -e /signs/go ]; do sleep 0.05; done'}]",
    );
    let mut started = first.start("job.yml");
    let run = started.wait_for("waiting").run_id().unwrap();
    second.jobrun("gc").exits(0).never_says(&run);
    sandbox.write("signs/go", "");
    started.wait().passes();
}

#[test]
fn four_machines_that_write_at_once_each_have_the_whole_history() {
    for config in ["", "history: nfs/ours/history.db"] {
        let sandbox = Sandbox::on_host();
        sandbox.config(config).job("phases: [{each: [a, b], run: ':'}]");
        let machines = ["a", "b", "c", "d"].map(|name| Machine::boot(&sandbox, name));
        for _ in 0..3 {
            for started in machines.each_ref().map(|machine| machine.start("job.yml")) {
                started.wait().passes().never_says("warning");
            }
        }
        for machine in &machines {
            assert_eq!(machine.jobrun("stats --json").never_says("warning").json()["runs"], 12);
        }
        assert_eq!(sandbox.sh("find server -name history.db | wc -l"), "4");
    }
}

#[test]
fn a_login_node_sees_the_runs_of_the_others() {
    let sandbox = with_jobs();
    let [worker, login] = ["gpu-1", "login"].map(|name| Machine::boot(&sandbox, name));
    let mut started = worker.start("job.yml");
    let run = started.wait_for("waiting").run_id().unwrap();
    assert_eq!(statuses(&login), ["running"]);
    login.jobrun("ps").exits(0).says(&format!("{run}  on gpu-1"));
    assert!(login.jobrun(&format!("cancel {run}")).exits(2).stderr.contains("on gpu-1; cancel it there"));
    login.jobrun(&format!("rerun {run}")).is_refused("still in progress");
    let mut following = login.start("logs -f");
    following.wait_for("waiting");
    sandbox.write("go", "");
    started.wait().passes();
    following.wait().exits(0).says("one\n");
    assert_eq!(statuses(&login), ["passed"]);
    login.jobrun(&format!("rerun {run}")).passes();
}

#[test]
fn the_history_tells_the_machines_and_their_cards_apart() {
    let sandbox = Sandbox::on_host();
    let [good, bad] = ["good", "bad"].map(|name| Machine::boot(&sandbox, name));
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.config(&format!("device_kinds: {{{kind}: {{node: '{}{{id}}'}}}}", sandbox.write("card", "").display()));
    sandbox.write("card0", "");
    sandbox.job(&format!(
        "devices: {{kind: {kind}, count: 1}}\nphases: [{{each: [a, b], run: '[ $JOBRUN_ITEM$(uname -n) != abad ]'}}]"
    ));
    bad.jobrun("job.yml --branch other --sha 2222");
    good.jobrun("job.yml --branch main --sha 1111").passes();
    bad.jobrun("job.yml --branch main --sha 1111").exits(1).says("new: it passed on main").never_says("flaky");
    let stats = good.jobrun("stats --json").json();
    let mut cards = Vec::from_iter(stats["cards"].as_array().unwrap().iter().flat_map(|card| card["card"].as_str()));
    cards.sort();
    assert_eq!(cards, [format!("bad/{kind}:0"), format!("{kind}:0")]);
}

#[test]
fn a_machine_keeps_its_caches_under_a_new_name_and_sweeps_its_dead_runs_after_a_reboot() {
    let sandbox = with_jobs();
    let [before, other] = ["gpu-1", "gpu-2"].map(|name| Machine::boot(&sandbox, name));
    let mut started = before.start("job.yml");
    let run = started.wait_for("waiting").run_id().unwrap();
    before.start_as("a-container", "quick.yml").wait().passes().says("<mine>").never_says("dead run");
    started.kill_with_children();
    started.wait();
    other.jobrun("quick.yml").passes().says("<>").never_says("dead run");
    drop(before);
    Machine::boot(&sandbox, "gpu-1").jobrun("quick.yml").passes().says("<mine>").says(&format!("the dead run {run}"));
    assert_eq!(sandbox.result(&run)["status"], "cancelled");
}

#[test]
fn what_machines_that_are_gone_have_left_is_taken_over_or_removed() {
    let sandbox = with_jobs();
    let [first, second, new] = ["gpu-1", "gpu-2", "gpu-3"].map(|name| Machine::boot(&sandbox, name));
    first.jobrun("quick.yml").passes();
    let mut started = second.start("job.yml");
    started.wait_for("waiting").kill_with_children();
    started.wait();
    sandbox.sh("find server -name '*.owner' -exec touch -d '15 days ago' {} +");
    assert_eq!(statuses(&new), ["cancelled", "passed"]);
    new.jobrun("gc").exits(0).says("removed the caches of gpu-2");
    assert_eq!(sandbox.sh("ls server/cache/machines-v1; find server -name mine"), "0");
}

#[test]
fn the_first_machine_gets_all_that_a_release_has_stored() {
    let sandbox = Sandbox::on_host();
    sandbox.sh(&format!("cp -r {}/tests/stored/v1-91d5f32/home server", env!("CARGO_MANIFEST_DIR")));
    sandbox.sh("rm server/work/*/exports-1.json");
    Machine::boot(&sandbox, "gpu-1").jobrun("gc").exits(0).says("run 20b64af287cd: removed its work directory");
    assert_eq!(sandbox.sh("find server -name history.db"), "server/history.db");
}

#[test]
fn a_noexec_home_is_named_by_the_run_and_by_doctor() {
    let sandbox = Sandbox::on_host();
    let _disk = Disk::mount(&sandbox, "home", "noexec");
    for script in ["cp /bin/true .; ./true", "cp /bin/true .; ./true || exit 2"] {
        sandbox.run(&format!("phases: [{{run: '{script}'}}]")).faults("disk", "`noexec`").says("set JOBRUN_HOME");
    }
    sandbox.run("phases: [{run: exit 3}]").exits(3);
    sandbox.jobrun("doctor").exits(125).says("`noexec`").says("set JOBRUN_HOME");
}

#[test]
fn a_home_without_locks_is_named_by_the_run_and_by_doctor() {
    let sandbox = Sandbox::on_host();
    // As Lustre answers, if it is mounted without `flock`.
    sandbox.through("strace -f -o /dev/null -e trace=flock -e inject=flock:error=ENOSYS");
    let ran = sandbox.job("phases: [{run: ':'}]").start("job.yml").wait();
    assert!(ran.exits(125).stderr.contains("has no locks") && ran.stderr.contains("set JOBRUN_HOME"), "{ran}");
    sandbox.jobrun("doctor").exits(125).says("has no locks").says("set JOBRUN_HOME");
}
