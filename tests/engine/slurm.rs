//! jobrun under a real Slurm, as `docs/guides/slurm.md` describes it.

use std::collections::BTreeSet;

use crate::support::*;

/// A job that tells its cards and their nodes, and then runs `script`.
fn job(slurm: &Slurm, count: &str, script: &str) -> String {
    let nodes = format!("$(cd {}; echo card*)", slurm.rack.nodes);
    format!(
        "devices: {{kind: cuda, count: {count}}}\nphases: [{{run: 'echo \"got $JOBRUN_DEVICES: {nodes}.\"; {script}'}}]"
    )
}

#[test]
fn jobs_get_exactly_slurms_cards_and_a_third_waits() {
    let sandbox = Sandbox::new();
    let slurm = Slurm::start(&sandbox);
    sandbox.job(&job(&slurm, "all", "until [ -e /rack/$END ]; do sleep 0.05; done"));
    let srun = |name: &str| slurm.spawn(&format!("srun -J {name} --gres=gpu:2 jobrun job.yml -e END={name}"));
    // Left to itself, jobrun would give the first job all four cards.
    let mut first = srun("first");
    first.wait_for("got 0,1: card0 card1.");
    let mut second = srun("second");
    second.wait_for("got 2,3: card2 card3.");
    let mut third = srun("third");
    eventually("the third job in Slurm's queue", || slurm.ask("squeue -h -n third -o %T:%r") == "PENDING:Resources");
    assert_eq!(third.run_id(), None);

    sandbox.write("rack/second", "");
    third.wait_for("got 2,3: card2 card3.");
    sandbox.sh("touch rack/first rack/third");
    for started in [first, second, third] {
        let ran = started.finish();
        assert_eq!(slurm.engine.remains(&ran.passes().run), [""; 0]);
    }
}

#[test]
fn exit_codes_come_through_and_a_job_takes_no_card_that_slurm_did_not_give() {
    let sandbox = Sandbox::new();
    let slurm = Slurm::start(&sandbox);
    let run = |before: &str, job: &str| {
        sandbox.job(job);
        slurm.spawn(&format!("{before} jobrun job.yml")).finish()
    };
    run("srun --gres=gpu:1", &job(&slurm, "1", "exit 7")).ends("failed", 7, "");
    run("srun", "phases: [{timeout: 1s, run: sleep 600}]").ends("timed_out", 124, "");
    run("srun --gres=gpu:1", &job(&slurm, "2", ":"))
        .faults("device", "1 can be used here within CUDA_VISIBLE_DEVICES=0");

    // This job is not jobrun's, so only Slurm knows that cards 0 and 1 are taken.
    let mut other = slurm.spawn("srun --gres=gpu:2 sh -c 'echo has $CUDA_VISIBLE_DEVICES; exec sleep 600'");
    other.wait_for("has 0,1");
    let all = job(&slurm, "all", ":");
    run("srun", &all).faults("device", "it was given no card").never_says("got 0");
    run("env CUDA_VISIBLE_DEVICES=0 srun", &all).faults("device", "it was given no card");
    run("srun --gres=gpu:2 env -u CUDA_VISIBLE_DEVICES", &all).passes().says("got 2,3: card2 card3.");
    run("srun env -u SLURM_JOB_ID", &all).passes().says("got 0,1,2,3:");
}

#[test]
fn scancel_the_time_limit_and_a_kill_leave_nothing() {
    let sandbox = Sandbox::new();
    let slurm = Slurm::start(&sandbox);
    for ending in ["scancel ID", "scontrol update JobId=ID EndTime=now+2", "scancel --signal=KILL ID"] {
        let seconds = unique_seconds();
        sandbox.job(&job(&slurm, "all", &format!("sleep {seconds}")));
        let mut started = slurm.spawn("srun --gres=gpu:2 --time=10 jobrun job.yml");
        let run = started.wait_for("got 0,1").run_id().unwrap();
        eventually("the job's process", || sleepers(&seconds) == 1);
        slurm.ask(&ending.replace("ID", &slurm.ask("squeue -h -t running -o %i")));
        let ran = started.wait();
        assert_ne!(ran.code, Some(0), "{ran}");
        assert_eq!(ran.stderr.contains("DUE TO TIME LIMIT"), ending.contains("EndTime"), "{ran}");
        eventually("the end of the job's process", || sleepers(&seconds) == 0);
        eventually("an idle node", || slurm.ask("sinfo -h -o %t") == "idle");
        if ending.contains("KILL") {
            slurm.ask("jobrun gc");
        }
        assert_eq!([slurm.engine.remains(&run), sandbox.remains(&run)].concat(), [""; 0], "{ending}: {ran}");
        assert_eq!(sandbox.result(&run)["status"], "cancelled", "{ending}: {ran}");
    }
}

/// Copies the example into the directory `project`. Gives the guide's command that begins with `program`, to be run there.
fn command_of_the_guide(sandbox: &Sandbox, program: &str) -> String {
    sandbox.sh(&format!("cp -r {}/examples/slurm project", env!("CARGO_MANIFEST_DIR")));
    let is_wanted = |(page, text): &(String, String)| page.ends_with("slurm.md") && text.starts_with(program);
    let (_, line) = blocks("sh").into_iter().find(is_wanted).unwrap();
    // The example's image cannot be had here.
    format!("env -C project {} --image test/full", line.trim())
}

/// Each item that a log shows, with its card.
fn tested(log: &str) -> Vec<(String, String)> {
    let line = regex::Regex::new(r"testing (\w+) on card (\d)").unwrap();
    line.captures_iter(log).map(|found| (found[1].to_owned(), found[2].to_owned())).collect()
}

#[test]
fn the_guides_job_runs_its_list_on_slurms_cards() {
    let sandbox = Sandbox::new();
    let slurm = Slurm::start(&sandbox);
    let ran = slurm.spawn(&command_of_the_guide(&sandbox, "srun")).finish();
    let (items, cards): (Vec<_>, BTreeSet<_>) = tested(&ran.passes().stdout).into_iter().unzip();
    assert_eq!((items.len(), Vec::from_iter(cards).join(",")), (4, "0,1".into()), "{ran}");
}

#[test]
fn the_guides_job_array_runs_each_item_once_and_fails_if_one_shard_does() {
    let sandbox = Sandbox::new();
    let slurm = Slurm::start(&sandbox);
    let line = command_of_the_guide(&sandbox, "sbatch");
    let ran = slurm.spawn(&line).wait();
    let logs = [1, 2].map(|shard| sandbox.read(&format!("project/shard-{shard}.log")));
    assert_eq!(ran.code, Some(0), "{ran}{logs:#?}");
    let shards = logs.map(|log| tested(&log));
    let mut items = Vec::from_iter(shards.iter().flatten().map(|(item, _)| item));
    items.sort();
    assert_eq!(items, ["add", "attention", "gemm", "softmax"]);
    assert_eq!(shards[0].len(), 2);

    sandbox.sh("sed -i 's/run: echo.*/run: test $JOBRUN_ITEM != gemm/' project/job.yml");
    slurm.spawn(&line).wait().exits(1);
}
