//! Which runner a job goes to: pools, labels, and runners that are drained.

use futures::future::join_all;

use super::*;
use crate::cards::queue::fake::FakeBoard;

const FOUR_CARDS: &str = "devices: {kind: gpu, count: 4}
phases: [{run: sleep 100}, {run: sleep 600, needs_devices: true}]";

/// Each runner is its name, its number of cards, and further keys.
fn fleet<const N: usize>(runners: [(&str, u32, &str); N]) -> (Rig, [FakeBoard; N]) {
    let mut rig = Rig::new();
    rig.request.runners.clear();
    rig.config = "limits: {min_free: 0}\ndevice_kinds: {gpu: {check: check-cards}}\nrunners:".into();
    let boards = runners.map(|(name, cards, keys)| {
        rig.config += &format!("\n  {name}: {{docker: '', {keys}}}");
        rig.machine.give_cards(name, cards)
    });
    (rig, boards)
}

fn set_drained(board: &FakeBoard, cards: std::ops::Range<u32>, is_drained: bool) {
    cards.for_each(|id| board.change_card(id, |card| card.drained = is_drained.then(|| "drained by ana".into())));
}

/// Each attempt's runner and status.
fn way(result: &RunResult) -> String {
    Vec::from_iter(result.attempts.iter().map(|attempt| format!("{} {}", attempt.runner, attempt.status))).join(", ")
}

/// How many of ten jobs pass on each of `a`, `b` and `c`.
async fn spread_of_ten(rig: &Rig, job: &str, seconds_apart: u64) -> [usize; 3] {
    let start = async |index: u64| {
        sleep(Duration::from_secs(index * seconds_apart)).await;
        way(&rig.run(job).await)
    };
    let ways = join_all((0..10).map(start)).await;
    ["a passed", "b passed", "c passed"].map(|wanted| ways.iter().filter(|way| *way == wanted).count())
}

#[tokio::test(start_paused = true)]
async fn a_pool_is_filled_by_its_cards_however_close_the_jobs_come() {
    for seconds_apart in [0, 5, 60] {
        let (rig, _) = fleet([("a", 8, "pool: p"), ("b", 8, "pool: p"), ("c", 4, "pool: p")]);
        assert_eq!(spread_of_ten(&rig, FOUR_CARDS, seconds_apart).await, [4, 4, 2], "{seconds_apart} s apart");
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_pool_the_order_stays() {
    let (rig, _) = fleet([("a", 8, ""), ("b", 8, ""), ("c", 4, "")]);
    assert_eq!(spread_of_ten(&rig, FOUR_CARDS, 0).await, [10, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_spare_is_used_only_after_faults_or_if_no_runner_of_the_pool_suits_the_job() {
    let (rig, _) = fleet([("a", 4, "pool: p"), ("c", 16, ""), ("b", 8, "pool: p")]);
    assert_eq!(spread_of_ten(&rig, FOUR_CARDS, 0).await, [3, 7, 0]);
    let job = |count: u32, run: &str| format!("devices: {{kind: gpu, count: {count}}}\nphases: [{{run: '{run}'}}]");
    let result = rig.run(&job(4, "if $RUNNER a lose-runner; if $RUNNER b lose-runner")).await;
    assert_eq!(way(&result), "b fault, a fault, c passed");
    let result = rig.run(&job(16, "exit 0")).await;
    assert_eq!(way(&result), "c passed");
    assert!(rig.log(&result).contains("skipping a runner: b: the job wants 16 of the gpu cards, and 8 can be used"));
}

#[tokio::test(start_paused = true)]
async fn a_dead_or_silent_runner_costs_less_than_two_seconds() {
    let (rig, _) = fleet([("down", 8, "pool: p"), ("mute", 8, "pool: p"), ("a", 4, "pool: p")]);
    let result = rig.run(FOUR_CARDS).await;
    assert_eq!(way(&result), "a passed");
    let (alone, _) = fleet([("a", 4, "pool: p"), ("b", 4, "pool: p")]);
    let delay = result.attempts[0].start - alone.run(FOUR_CARDS).await.attempts[0].start;
    assert!((1.0..2.0).contains(&delay), "{delay}");
    let log = rig.log(&result);
    assert!(log.contains("down: it cannot be reached") && log.contains("mute: it has not answered in time"), "{log}");
    assert!(log.contains("runner: a, the least busy of the pool p: a has 0 of 4 cards taken or asked for"), "{log}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_tool_does_not_keep_its_machine_idle() {
    let (rig, _) = fleet([("sleepy", 4, "pool: p"), ("a", 4, "pool: p")]);
    let later = async {
        sleep(Duration::from_secs(30)).await;
        rig.run(FOUR_CARDS).await
    };
    let (first, second) = tokio::join!(rig.run(FOUR_CARDS), later);
    assert_eq!([way(&first), way(&second)], ["a passed", "sleepy passed"]);
}

#[tokio::test(start_paused = true)]
async fn with_a_slow_tool_the_drains_alone_decide() {
    let (rig, [sleepy, _]) = fleet([("sleepy", 5, "devices: {gpu: [0, 1, 2, 3, 4]}"), ("b", 4, "")]);
    set_drained(&sleepy, 0..1, true);
    assert_eq!(way(&rig.run(FOUR_CARDS).await), "sleepy passed");
    set_drained(&sleepy, 0..2, true);
    assert_eq!(way(&rig.run(FOUR_CARDS).await), "b passed");
}

#[tokio::test(start_paused = true)]
async fn cards_that_are_unhealthy_or_used_outside_jobrun_do_not_count() {
    let (rig, [a, b, _]) = fleet([("a", 4, "pool: p"), ("b", 4, "pool: p"), ("c", 4, "pool: p")]);
    a.change_card(0, |card| card.unhealthy = Some("it is lost".into()));
    b.change_card(0, |card| card.busy = Some("a process is using it".into()));
    assert_eq!(spread_of_ten(&rig, FOUR_CARDS, 0).await, [0, 0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_past_its_cards_no_longer_counts() {
    let (rig, _) = fleet([("a", 8, "pool: p"), ("b", 4, "pool: p")]);
    let packing = "devices: {kind: gpu, count: 8}\nphases: [{run: exit 0, needs_devices: true}, {run: sleep 600}]";
    let later = async {
        sleep(Duration::from_secs(60)).await;
        rig.run(FOUR_CARDS).await
    };
    assert_eq!(way(&tokio::join!(rig.run(packing), later).1), "a passed");
}

#[tokio::test(start_paused = true)]
async fn a_drained_runner_is_passed_over_with_or_without_a_pool() {
    for keys in ["", "pool: p"] {
        let (rig, [a, b]) = fleet([("a", 8, keys), ("b", 4, keys)]);
        set_drained(&a, 0..4, true);
        assert_eq!(way(&rig.run(FOUR_CARDS).await), "a passed");
        set_drained(&a, 0..5, true);
        let result = rig.run(FOUR_CARDS).await;
        assert_eq!(way(&result), "b passed");
        assert!(rig.log(&result).contains("a: too few cards are left without cards 0,1,2,3,4 (drained by ana)"));
        assert_eq!(way(&rig.run("phases: [{run: exit 0}]").await), "a passed");
        // With both drained it waits, and takes the first that comes back.
        set_drained(&b, 0..4, true);
        let undraining = async {
            sleep(Duration::from_secs(1000)).await;
            set_drained(&b, 0..4, false);
        };
        assert_eq!(way(&tokio::join!(rig.run(FOUR_CARDS), undraining).0), "a fault, b passed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_hands_on_a_job_that_builds_or_waits_but_not_one_that_has_its_cards() {
    for (second, holder_first, expected) in
        [(50, false, "a fault, b passed"), (300, true, "a fault, b passed"), (300, false, "a passed")]
    {
        let (rig, [a, _]) = fleet([("a", 4, ""), ("b", 4, "")]);
        let holding = async {
            if holder_first {
                rig.run("devices: {kind: gpu}\nphases: [{run: sleep 900}]").await;
            }
        };
        let draining = async {
            sleep(Duration::from_secs(second)).await;
            set_drained(&a, 0..4, true);
        };
        let (result, ..) = tokio::join!(rig.run(FOUR_CARDS), holding, draining);
        assert_eq!(way(&result), expected);
        assert!(result.attempts.last().unwrap().start < second as f64 + 10.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_waits_on_a_drained_runner_rather_than_be_lost() {
    let (rig, [a, ..]) = fleet([("a", 4, ""), ("down", 4, ""), ("b", 2, "")]);
    set_drained(&a, 0..4, true);
    let undraining = async {
        sleep(Duration::from_secs(1000)).await;
        set_drained(&a, 0..4, false);
    };
    assert_eq!(way(&tokio::join!(rig.run(FOUR_CARDS), undraining).0), "down fault, b fault, a passed");
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_given_up_for_a_wait_on_a_drained_runner() {
    for keys in ["", "pool: p"] {
        let (mut rig, [_, b]) = fleet([("a", 4, keys), ("b", 4, keys)]);
        rig.request.fall_back_on_failure = true;
        set_drained(&b, 0..4, true);
        assert_eq!(way(&rig.run("devices: {kind: gpu, wait: 1m}\nphases: [{run: exit 8}]").await), "a failed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_runner_that_is_named_twice_is_tried_twice() {
    let result = Rig::on("one,one,two").run("devices: {kind: gpu}\nphases: [{run: if $RUNNER one lose-runner}]").await;
    assert_eq!(way(&result), "one fault, one fault, two passed");
}

#[tokio::test(start_paused = true)]
async fn a_job_leaves_a_drained_runner_for_one_that_had_died_under_it_and_is_back() {
    let (rig, [_, b]) = fleet([("a", 4, "pool: p"), ("b", 4, "pool: p")]);
    let job = "devices: {kind: gpu, wait: 1h}
phases: [{run: if $TRY 1 lose-runner; sleep 100}, {run: exit 0, needs_devices: true}]";
    let draining = async {
        sleep(Duration::from_secs(50)).await;
        set_drained(&b, 0..4, true);
    };
    assert_eq!(way(&tokio::join!(rig.run(job), draining).0), "a fault, b fault, a passed");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_too_wide_for_the_whole_pool_is_tried_nowhere() {
    let (rig, _) = fleet([("a", 2, "pool: p"), ("b", 3, "pool: p")]);
    let result = rig.run(FOUR_CARDS).await;
    assert_eq!((way(&result), result.fault), (String::new(), Some(FaultKind::Device)));
    assert!(result.reason.unwrap().contains("2 can be used here; b: the job wants 4 of the gpu cards, and 3 can"));
}

#[tokio::test(start_paused = true)]
async fn a_list_leaves_a_runner_whose_drains_leave_too_few_cards_for_one_item() {
    let (rig, [a, _]) = fleet([("a", 4, ""), ("b", 4, "")]);
    set_drained(&a, 0..2, true);
    let job = "devices: {kind: gpu, count: all}\nphases: [{each: [1, 4], item_devices: '${{ item }}', run: exit 0}]";
    assert_eq!(way(&rig.run(job).await), "a fault, b passed");
}

#[tokio::test(start_paused = true)]
async fn runs_on_keeps_a_job_to_the_runners_with_all_its_labels_unless_one_is_named() {
    let labelled = [("a", 4, "pool: p, labels: h100"), ("b", 4, "pool: p, labels: [H100, ib]"), ("c", 4, "labels: ib")];
    let (mut rig, _) = fleet(labelled);
    let job = "runs_on: [h100, ib, '${{ none }}']\nphases: [{run: if $RUNNER b lose-runner}]";
    assert_eq!(way(&rig.run(job).await), "b fault");
    for (named, expected) in [("p", "b fault"), ("c", "c passed"), ("p,c", "b fault, c passed")] {
        rig.request.runners = named.split(',').map(str::to_owned).collect();
        assert_eq!(way(&rig.run(job).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_gives_a_partial_run_a_machine_that_suits_its_items() {
    let job = "devices: {kind: gpu, count: 4}
phases: [{each: [1, 2], item_devices: '${{ item }}', run: sleep 10}]";
    let (mut rig, _) = fleet([("a", 1, "pool: p"), ("b", 2, "pool: p")]);
    assert_eq!(rig.run(job).await.fault, Some(FaultKind::Device));
    for (item, ways) in [("1", ["a passed", "b passed"]), ("2", ["b passed", "b passed"])] {
        rig.request.items = vec![item.into()];
        let mut found = Vec::from_iter(join_all([rig.run(job), rig.run(job)]).await.iter().map(way));
        found.sort();
        assert_eq!(found, ways);
    }
}
