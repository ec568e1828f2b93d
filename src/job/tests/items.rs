//! Phases that run once for each item.

use super::*;

fn statuses(result: &RunResult) -> Vec<String> {
    result.phases[0].items.iter().map(|item| item.status.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_card_takes_the_next_item_as_it_comes_free() {
    let rig = Rig::new();
    let job = "devices: {kind: gpu, count: 2}
phases: [{each: [300, 10, 20, 30], per_device: 1, run: echo $JOBRUN_ITEM on $JOBRUN_DEVICES; sleep $JOBRUN_ITEM}]";
    assert_eq!(rig.run(job).await.status, Status::Passed);
    expect![[r#"
        2s   start on one
        2s   lease cards 0,1
        2s   300 on 0
        2s   10 on 1
        12s  20 on 1
        32s  30 on 1
        63s  keep only card 0
        302s release, then Nothing
        302s halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn all_items_run_and_the_first_in_the_list_that_must_not_fail_decides() {
    let job = "phases:
  - each: [{code: 5, after: 1}, {code: 6, after: 60}, {code: 7, after: 2}, {code: 0, after: 3}]
    env: {CODE: '${{ item.code }}', AFTER: '${{ item.after }}'}
    allow_failure: ${{ item.code == '5' }}
    max_parallel: 3
    run: sleep $AFTER; exit $CODE";
    let result = Rig::new().run(job).await;
    assert_eq!(result.exit_code, 6);
    assert_eq!(statuses(&result), ["failed", "failed", "failed", "passed"]);
}

#[tokio::test(start_paused = true)]
async fn an_item_whose_card_breaks_moves_and_that_card_gets_no_more() {
    let job = "devices: {kind: gpu, count: 2}
phases: [{each: [a, b, c, d], per_device: 1, run: sleep 10; if $JOBRUN_DEVICES 0 exit 0; break-cards; exit 8}]";
    let result = Rig::new().run(job).await;
    assert_eq!(statuses(&result), ["passed"; 4]);
    let moved = &result.phases[0].items[1];
    assert_eq!((&moved.devices[..], moved.flaky, moved.tries[0].card_fault), (&["0".to_owned()][..], false, true));
    assert_eq!((result.status, &result.card_faults[0].device[..]), (Status::Passed, "1"));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_stops_the_running_items_and_starts_no_more() {
    let result =
        Rig::new().run_and_cancel("phases: [{each: [a, b, c], max_parallel: 2, run: sleep 600}]", &[100]).await;
    assert_eq!(statuses(&result), ["cancelled", "cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn the_log_of_an_item_that_ran_beside_others_is_in_one_piece() {
    let rig = Rig::new();
    let job = "phases:
  - name: test
    each: [20, 15]
    max_parallel: 2
    retry: {attempts: 2}
    run: echo begin $JOBRUN_ITEM; sleep $JOBRUN_ITEM; if $TRY 1 exit 4; if $JOBRUN_ITEM 20 exit 5";
    let log = rig.log(&rig.run(job).await);
    let phase = log.lines().skip_while(|line| !line.contains("==>")).take_while(|line| !line.contains("<=="));
    let without_times: Vec<&str> = phase.map(|line| line.split_once("] ").map_or(line, |(_, rest)| rest)).collect();
    expect![[r#"
        ==> test
        jobrun: test [20]: started
        jobrun: test [15]: started
        jobrun: test [15]: its log follows
        begin 15
        jobrun: phase test [15] exited with 4; attempt 2 of 2 in 0s
        begin 15
        jobrun: test [15]: flaky: passed on attempt 2, in 30s
        jobrun: test [20]: its log follows
        begin 20
        jobrun: phase test [20] exited with 4; attempt 2 of 2 in 0s
        begin 20
        jobrun: test [20]: exited with 5, in 40s
        jobrun: phase test [20] exited with 5"#]]
    .assert_eq(&without_times.join("\n"));
}

#[tokio::test(start_paused = true)]
async fn a_list_stops_once_it_has_broken_two_cards() {
    let phase = "{each: [1, 2, 5, 5, 5, 5], per_device: 1, run: 'sleep $JOBRUN_ITEM; if $JOBRUN_ITEM 5 exit 0; break-cards; exit 7'}";
    let result = Rig::new().run(&format!("devices: {{kind: gpu, count: 3}}\nphases: [{phase}]")).await;
    assert_eq!((result.fault, result.phases[0].items.len()), (Some(FaultKind::Device), 3));
    assert!(result.warnings[2].contains("3 of its items were not run"), "{:?}", result.warnings);
}
