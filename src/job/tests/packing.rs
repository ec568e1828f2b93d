//! Items with cards of their own: which cards the job takes, where items run, and what happens to a bad card.

use super::*;

const SHOW: &str = "echo $JOBRUN_ITEM on $JOBRUN_DEVICES";

/// A job with one list. Each item is written as `[name, cards, seconds]`.
fn suite(count: &str, items: &str, more_keys: &str) -> String {
    format!(
        "devices: {{kind: pairs, count: {count}}}\nphases:
  - {{name: build, run: sleep 100}}
  - name: test
    each: {items}
    item_name: ${{{{ item[0] }}}}
    item_devices: ${{{{ item[1] }}}}
    env: {{NAME: '${{{{ item[0] }}}}', SECONDS: '${{{{ item[2] }}}}'}}
    run: echo $NAME on $JOBRUN_DEVICES; sleep $SECONDS
    {more_keys}"
    )
}

const MIXED: &str = "[[a, 1, 5], [b, 2, 10], [c, 1, 10], [d, 4, 20], [e, 2, 50]]";
const ESTIMATE: &str = "estimate: ${{ item[2] }}s";

#[tokio::test(start_paused = true)]
async fn cards_are_taken_after_the_build_packed_by_estimates_and_given_back_at_the_tail() {
    let rig = Rig::new();
    let result = rig.run(&suite("all", MIXED, ESTIMATE)).await;
    expect![[r#"
        2s   start on one
        102s lease cards 0,1,2,3
        102s d on 0,1,2,3
        122s e on 0,1
        122s b on 2,3
        132s c on 2
        132s a on 3
        138s keep only cards 0,1,2
        143s keep only cards 0,1
        172s release, then Nothing
        172s halt on one
    "#]]
    .assert_eq(&rig.journal());
    assert_eq!((result.leases.len(), result.device_seconds.round()), (3, 217.0));
    assert_eq!(Vec::from_iter(result.phases[1].items.iter().map(|item| &item.name)), ["a", "b", "c", "d", "e"]);
}

fn order_of_starts(result: &RunResult) -> String {
    let mut items = Vec::from_iter(&result.phases[1].items);
    items.sort_by(|a, b| a.start.total_cmp(&b.start));
    items.into_iter().map(|item| item.name.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_history_tells_the_lengths_unless_the_order_is_listed() {
    let rig = Rig::new();
    let items = "[[a, 1, 10], [b, 1, 20], [c, 1, 35], [d, 1, 90]]";
    assert_eq!(order_of_starts(&rig.run(&suite("2", items, "")).await), "abcd");
    assert_eq!(order_of_starts(&rig.run(&suite("2", items, "")).await), "cdba");
    assert_eq!(order_of_starts(&rig.run(&suite("2", items, "order: listed")).await), "abcd");
    assert_eq!(order_of_starts(&rig.run(&suite("2", items, "max_parallel: 1")).await), "abcd");
}

#[tokio::test(start_paused = true)]
async fn a_job_takes_no_more_cards_than_its_list_can_use() {
    let taken = async |count: &str, more_keys: &str| {
        Rig::new().run(&suite(count, "[[a, 1, 9], [b, 1, 9]]", more_keys)).await.devices.len()
    };
    assert_eq!([taken("all", "").await, taken("4", "max_parallel: 1").await], [2, 1]);
    assert_eq!(taken("4", "max_parallel: 1\n    retry: {attempts: 2}").await, 2);
    assert_eq!(taken("4", "\n  - {needs_devices: true, run: sleep 1}").await, 4);
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_wider_than_the_machine_is_the_machines_fault() {
    let result = Rig::new().run(&suite("all", "[[a, 8, 9]]", "")).await;
    assert_eq!(result.fault, Some(FaultKind::Device));
    assert!(result.reason.unwrap().contains("wants 8 of the pairs cards, and 4 can be used"));
}

#[tokio::test(start_paused = true)]
async fn a_retry_goes_to_another_card_and_a_failure_names_its_cards() {
    let rig = Rig::new();
    let phase = format!("{{name: t, each: [a], per_device: 1, retry: {{attempts: 2}}, run: {SHOW}; sleep 5; exit 3}}");
    let result = rig.run(&format!("devices: {{kind: gpu, count: 4}}\nphases: [{phase}]")).await;
    assert!(rig.journal().contains("a on 0\n7s   a on 1\n"), "{}", rig.journal());
    assert_eq!(result.reason.unwrap(), "phase t [a] exited with 3 (on card 1)");
}

/// Twelve items on four cards, where `quirk` runs first.
async fn twelve_items(quirk: &str) -> RunResult {
    let phase = format!("{{each: '${{{{ range(12) }}}}', per_device: 1, run: '{quirk}; sleep 60'}}");
    Rig::new().run(&format!("devices: {{kind: gpu, count: 4}}\nphases: [{phase}]")).await
}

#[tokio::test(start_paused = true)]
async fn a_card_that_fails_item_after_item_is_set_aside_and_its_failures_run_again() {
    let result = twelve_items("sleep 1; if $JOBRUN_DEVICES 2 exit 1").await;
    assert_eq!((result.status, result.phases[0].flaky), (Status::Passed, false));
    assert!(result.phases[0].items.iter().all(|item| item.devices != ["2"]));
    expect!["card 2 was set aside: 9 items in a row failed on it, and one of them twice failed there and passed elsewhere; the machine's owner can take it out of service with `jobrun devices drain gpu:2`"].assert_eq(&result.warnings.join("\n"));
}

#[tokio::test(start_paused = true)]
async fn two_such_cards_do_not_vouch_for_each_other() {
    for (one, other) in [(0, 1), (0, 3), (1, 2), (2, 3)] {
        let quirk = format!("sleep 60; if $JOBRUN_DEVICES {one} exit 1; if $JOBRUN_DEVICES {other} exit 1; exit 0");
        let result = twelve_items(&quirk).await;
        assert_eq!((result.status, result.card_faults.len()), (Status::Passed, 2), "{one} and {other}");
    }
}

#[tokio::test(start_paused = true)]
async fn items_that_need_the_file_of_a_slower_one_do_not_get_their_card_blamed() {
    let script = "if $JOBRUN_ITEM slow sleep 10; if $JOBRUN_ITEM slow write made yes; if $JOBRUN_ITEM slow exit 0; \
                  read MADE made; if $MADE yes exit 0; exit 3";
    let phase = format!("{{each: [slow, a, b], per_device: 1, run: '{script}'}}");
    let result = Rig::new().run(&format!("devices: {{kind: gpu, count: 2}}\nphases: [{phase}]")).await;
    assert_eq!((result.exit_code, result.card_faults.len()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_flake_beside_a_real_failure_does_not_make_that_a_fault() {
    let phase = "{each: [wide, shaky, good], item_devices: \"${{ 2 if item == 'wide' else 1 }}\", order: listed,
      run: 'sleep 5; if $JOBRUN_ITEM wide exit 3; if $JOBRUN_ITEM shaky if $TRY 1 exit 1'}";
    let result = Rig::new().run(&format!("devices: {{kind: gpu, count: 2}}\nphases: [{phase}]")).await;
    assert_eq!((result.exit_code, result.card_faults.len()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn items_that_fail_on_any_card_stay_the_changes_fault() {
    let result = twelve_items("if $JOBRUN_ITEM 2 exit 5; if $JOBRUN_ITEM 4 exit 5; if $JOBRUN_ITEM 5 exit 5").await;
    assert_eq!((result.exit_code, result.card_faults.len()), (5, 0));
    let attempts: u32 = result.phases[0].items.iter().map(|item| item.attempts).sum();
    assert_eq!(attempts, 12 + 2, "two are tried elsewhere");
}

#[tokio::test(start_paused = true)]
async fn an_item_whose_only_card_breaks_moves_to_one_that_the_job_had_left_or_given_back() {
    for items in ["[90]", "[90, 1]"] {
        let script = "sleep $JOBRUN_ITEM; if $JOBRUN_ITEM 1 exit 0; if $TRY 2 exit 0; break-cards; exit 7";
        let phase = format!("{{each: {items}, per_device: 1, run: '{script}'}}");
        let result = Rig::new().run(&format!("devices: {{kind: gpu, count: 2}}\nphases: [{phase}]")).await;
        assert_eq!((result.status, &result.phases[0].items[0].devices[..]), (Status::Passed, &["1".to_owned()][..]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_with_a_short_phase_timeout_uses_the_cards_that_the_first_waiter_cannot_use_yet() {
    let rig = Rig::new();
    let job = |count: u32, keys: &str, seconds: u32| {
        format!("devices: {{kind: gpu, count: {count}}}\nphases: [{{run: sleep {seconds}, {keys}}}]")
    };
    let after = async |seconds: u64, job: String| {
        sleep(Duration::from_secs(seconds)).await;
        rig.run(&job).await.device_wait_seconds.round()
    };
    let waits = tokio::join!(
        after(0, job(2, "timeout: 10m", 500)),
        after(10, job(4, "timeout: 10m", 100)),
        after(20, job(1, "timeout: 20m", 50)),
        after(30, job(1, "timeout: 5m", 50)),
    );
    assert!(waits.3 < 2.0 && waits.1 < 495.0 && waits.2 > 570.0, "{waits:?}");
}
