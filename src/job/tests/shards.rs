//! `--shard` beside cards, fallback and the history.

use super::*;
use crate::{base::FromText, model::Shard};

impl Rig {
    /// An empty `shard` gives a whole run.
    async fn run_shard(&mut self, shard: &str, job: &str) -> RunResult {
        self.request.shard = Shard::from_text(shard).ok();
        self.run(job).await
    }
}

/// The items whose script ran in the last attempt.
fn ran(result: &RunResult) -> String {
    result.items().filter(|(_, item)| item.attempts > 0).map(|(_, item)| item.name.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn lists_that_build_or_tidy_up_run_whole_in_every_shard() {
    let job = "phases:
  - {each: [v, w], run_all: true, run: echo build}
  - {each: [a, b, c], run: echo test}
  - {each: [y, z], when: always, run: echo tidy}";
    assert_eq!(ran(&Rig::new().run_shard("1/2", job).await), "vwacyz");
    assert_eq!(ran(&Rig::new().run_shard("2/2", job).await), "vwbyz");
}

#[tokio::test(start_paused = true)]
async fn the_history_the_cards_and_passed_items_do_not_change_a_part() {
    let job = "devices: {kind: gpu, count: all}
phases: [{each: [a, b, c, d], per_device: 1, run: if $JOBRUN_ITEM d sleep 900; if $JOBRUN_ITEM c exit 1}]";
    let mut rig = Rig::new();
    rig.request.sha = "1111".parse().ok();
    rig.request.skip_passed = true;
    rig.run_shard("", job).await;
    assert_eq!(ran(&rig.run_shard("1/2", job).await), "ac");
    let again = rig.run_shard("1/2", job).await;
    assert_eq!((ran(&again).as_str(), again.items().count()), ("c", 2));
    assert_eq!(ran(&Rig::on("small").run_shard("2/2", job).await), "bd");
}

#[tokio::test(start_paused = true)]
async fn an_empty_part_passes_without_cards_and_an_empty_list_fails_in_every_shard() {
    let job = |keys: &str| format!("devices: {{kind: gpu}}\nphases: [{{{keys}, per_device: 1, run: exit 3}}]");
    for keys in ["each: [a]", "each: [a, b], if: item == 'a'"] {
        let result = Rig::new().run_shard("2/2", &job(keys)).await;
        assert_eq!((verdict(&result).as_str(), result.leases.len()), ("passed 0 [passed]", 0), "{keys}");
    }
    for shard in ["1/2", "2/2"] {
        for (keys, why) in [("each: []", "an empty list"), ("each: [a], if: item == 'b'", "false for every item")] {
            let verdict = verdict(&Rig::new().run_shard(shard, &job(keys)).await);
            assert!(verdict.starts_with("failed 1") && verdict.contains(why), "{shard}: {verdict}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_keeps_the_part_and_refuses_another_list() {
    let job = |on_two: &str| {
        format!(
            "phases:
  - {{name: list, run: 'output tests=a,b,c,d; if $RUNNER two output tests={on_two}'}}
  - {{name: test, each: \"${{{{ phases.list.outputs.tests | split(',') }}}}\", run: if $JOBRUN_ITEM c if $RUNNER one lose-runner}}"
        )
    };
    let result = Rig::on("one,two").run_shard("1/2", &job("d,c,b,a")).await;
    assert_eq!((result.exit_code, result.attempts.len()), (0, 2));
    assert_eq!(Vec::from_iter(result.items().map(|(_, item)| &item.name)), ["c", "a"]);

    let result = Rig::on("one,two").run_shard("1/2", &job("b,c,d")).await;
    assert_eq!((result.fault, ran(&result).as_str()), (Some(FaultKind::Request), ""));
    assert!(verdict(&result).contains("the list of phase test has changed (before: size 4"), "{}", verdict(&result));
}

#[tokio::test(start_paused = true)]
async fn shards_and_whole_runs_of_a_branch_label_each_others_failures() {
    // More than the runs of a branch that are looked through.
    const MANY: usize = 22;
    let job = |bad: &str| format!("repo: o/r\nphases: [{{each: [a, b], run: if $JOBRUN_ITEM {bad} exit 1}}]");
    let mut rig = Rig::new();
    rig.request.branch = Some("main".into());
    let mut label = async |pr: Option<u64>, sha: &str, shard: &str, bad: &str| {
        rig.request.pr = pr;
        rig.request.sha = sha.parse().ok();
        let result = rig.run_shard(shard, &job(bad)).await;
        result.items().find_map(|(_, item)| item.finding.label).map(|label| label.to_string()).unwrap_or_default()
    };
    label(None, "1111", "", "-").await;
    assert_eq!(label(Some(1), "aaaa", "1/2", "a").await, "new");
    for number in 1..=MANY {
        label(None, "2222", &format!("{number}/{MANY}"), "a").await;
    }
    assert_eq!(label(Some(1), "bbbb", "1/2", "a").await, "fails_on_base");
    assert_eq!(label(Some(1), "cccc", "", "a").await, "fails_on_base");
    assert_eq!(label(Some(1), "dddd", "2/2", "b").await, "new");
}

#[tokio::test(start_paused = true)]
async fn a_pass_in_a_shard_does_not_excuse_a_failure_in_the_whole_run() {
    let job = "repo: o/r\nphases: [{each: [a, b], quarantine: '${{ history.flaky }}', run: improvise}]";
    let mut rig = Rig::new();
    // `a` leaves a file that breaks `b`.
    rig.machine.improviser = Some(Arc::new(|_, files| format!("write trap set; exit {}", files.len())));
    rig.request.branch = Some("main".into());
    rig.request.sha = "1111".parse().ok();
    rig.request.skip_passed = true;
    assert_eq!(rig.run_shard("2/2", job).await.exit_code, 0);
    for _ in 0..2 {
        assert_eq!(rig.run_shard("", job).await.exit_code, 1);
    }
}
