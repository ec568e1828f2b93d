//! Lists that `max_failures` stops.

use super::*;

/// The first letter of each item's status. That of an item which was ended is a capital.
fn letters(result: &RunResult) -> String {
    let letter = |(_, item): (_, &crate::model::ItemResult)| {
        let letter = item.status.to_string().remove(0);
        if item.interrupted { letter.to_ascii_uppercase() } else { letter }
    };
    result.items().map(letter).collect()
}

/// Each item is written as `[name, seconds, exit code]`.
fn list(items: &str, keys: &str) -> String {
    format!(
        "phases:
  - {{name: t, each: {items}, item_name: '${{{{ item[0] }}}}', {keys},
      env: {{NAME: '${{{{ item[0] }}}}', SECONDS: '${{{{ item[1] }}}}', CODE: '${{{{ item[2] }}}}'}},
      run: sleep $SECONDS; if $NAME shaky if $TRY 2 exit 0; exit $CODE}}"
    )
}

fn on_cards(count: u32, job: &str) -> String {
    format!("devices: {{kind: gpu, count: {count}}}\n{job}")
}

#[tokio::test(start_paused = true)]
async fn running_items_are_ended_and_the_rest_are_skipped() {
    let rig = Rig::new();
    let items = "[[a, 600, 0], [b, 5, 0], [c, 5, 3], [d, 5, 4], [e, 5, 0], [f, 5, 0]]";
    let job = list(items, "max_parallel: 2, max_failures: 2") + "\n  - run: sleep 1\n  - {when: always, run: sleep 1}";
    let result = rig.run(&job).await;
    assert_eq!((letters(&result).as_str(), result.phases[0].seconds.round()), ("Spffss", 15.0));
    expect!["failed 3 [failed skipped passed]: phase t [c] exited with 3; the list was stopped by `max_failures`: 2 items did not run, and 1 did not finish"].assert_eq(&verdict(&result));
    assert!(rig.log(&result).contains("1 of 6 items passed, stopped by `max_failures`: 2 items did not run"));
}

#[tokio::test(start_paused = true)]
async fn an_item_that_starts_just_as_the_list_stops_is_ended_too() {
    let items = "[[a, 5, 0], [b, 5, 3], [c, 600, 0]]";
    let result = Rig::new().run(&on_cards(1, &list(items, "max_parallel: 2, order: listed, max_failures: 1"))).await;
    assert_eq!((letters(&result).as_str(), result.exit_code), ("pfS", 3), "{}", verdict(&result));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_has_nothing_left_to_run_is_not_called_stopped() {
    let result = Rig::new().run(&list("[[a, 1, 0], [b, 1, 3]]", "max_failures: 1")).await;
    assert_eq!(result.reason.unwrap(), "phase t [b] exited with 3");
}

#[tokio::test(start_paused = true)]
async fn only_a_failure_that_fails_the_job_counts() {
    let run = async |first: &str, keys: &str| {
        let result = Rig::new().run(&list(&format!("[{first}, [b, 1, 0]]"), &format!("max_failures: 1, {keys}"))).await;
        format!("{} {}", letters(&result), result.exit_code)
    };
    assert_eq!(run("[shaky, 1, 3]", "retry: {attempts: 2}").await, "pp 0");
    assert_eq!(run("[a, 1, 3]", "retry: {attempts: 2}").await, "fs 3");
    assert_eq!(run("[a, 1, 3]", "quarantine: [a]").await, "fp 0");
    assert_eq!(run("[a, 1, 3]", "allow_failure: true").await, "fp 0");
    assert_eq!(run("[a, 1, 3]", "fault_on: [3]").await, "fp 125");
    assert_eq!(run("[a, 99, 0]", "timeout: 9s").await, "ts 124");
    assert_eq!(run("[a, 1, 3]", "when: always").await, "fs 3");
}

#[tokio::test(start_paused = true)]
async fn an_item_that_waits_for_its_retry_has_not_failed_and_is_not_waited_for() {
    let keys = "max_parallel: 2, max_failures: 1, retry: {attempts: \"${{ 2 if item[0] == 'a' else 1 }}\", delay: 1h}";
    let result = Rig::new().run(&list("[[a, 1, 5], [b, 9, 3]]", keys)).await;
    assert_eq!((letters(&result).as_str(), result.exit_code, result.phases[0].seconds.round()), ("sf", 3, 9.0));
    assert_eq!(result.phases[0].items[0].tries[0].status, Status::Failed);
}

#[tokio::test(start_paused = true)]
async fn what_was_cut_off_runs_under_skip_passed() {
    let mut rig = Rig::new();
    rig.request.skip_passed = true;
    rig.request.sha = "1111".parse().ok();
    let job = list("[[a, 60, 0], [b, 1, 0], [shaky, 1, 3], [d, 1, 0]]", "max_parallel: 2, max_failures: 1");
    assert_eq!(letters(&rig.run(&job).await), "Spfs");
    let second = rig.run(&job).await;
    assert_eq!(Vec::from_iter(second.items().map(|(_, item)| item.attempts)), [1, 0, 1, 1]);
    assert_eq!(second.status, Status::Passed);
}

#[tokio::test(start_paused = true)]
async fn a_card_that_is_broken_stops_no_list_even_if_it_looks_healthy() {
    for quirk in ["sleep 3; exit 1", "break-cards; exit 1"] {
        let on_bad_card = Vec::from_iter(quirk.split("; ").map(|command| format!("if $JOBRUN_DEVICES 0 {command}")));
        let script = on_bad_card.join("; ");
        let phase =
            format!("{{each: '${{{{ range(12) }}}}', per_device: 1, max_failures: 1, run: '{script}; sleep 60'}}");
        let result = Rig::new().run(&on_cards(4, &format!("phases: [{phase}]"))).await;
        assert_eq!((result.status, result.card_faults.len()), (Status::Passed, 1), "{quirk}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_is_cleared_by_a_short_item_by_one_that_lasts_or_by_failures_everywhere() {
    let run = async |items: &str| {
        let keys = "per_device: 1, max_failures: 1, estimate: '${{ item[1] }}s'";
        let result = Rig::new().run(&on_cards(2, &list(items, keys))).await;
        format!("{} {}", letters(&result), result.phases[0].seconds.round())
    };
    assert_eq!(run("[[a, 900, 0], [b, 500, 3], [c, 400, 0], [d, 20, 0]]").await, "Sfsp 520");
    let unknown = async |items: &str| {
        let result = Rig::new().run(&on_cards(2, &list(items, "per_device: 1, max_failures: 1"))).await;
        format!("{} {}", letters(&result), result.phases[0].seconds.round())
    };
    assert_eq!(unknown("[[a, 900, 0], [b, 5, 3], [c, 900, 0], [d, 900, 0]]").await, "SfSs 16");
    assert_eq!(unknown("[[a, 6, 3], [b, 5, 3], [c, 5, 3], [d, 5, 3]]").await, "ffSs 6");
    // No other item could show that the card is broken.
    assert_eq!(unknown("[[a, 900, 0], [b, 5, 3]]").await, "Sf 5");
}

#[tokio::test(start_paused = true)]
async fn failures_in_a_row_on_a_card_that_is_still_in_doubt_get_no_verdict() {
    let script = "if $JOBRUN_DEVICES 0 sleep 1; if $JOBRUN_DEVICES 0 exit 9; if $JOBRUN_ITEM 1 sleep 30; if $JOBRUN_ITEM 1 exit 3; sleep 900";
    let phase = format!("{{each: '${{{{ range(6) }}}}', per_device: 1, max_failures: 1, run: '{script}'}}");
    let result = Rig::new().run(&on_cards(3, &format!("phases: [{phase}]"))).await;
    assert_eq!((letters(&result).as_str(), result.exit_code), ("sfSsss", 3));
}
