//! When a run takes cards and gives them back, and what an unhealthy one does to it.

use super::*;

const BUILD_TEST_PACK: &str = "devices: {kind: gpu, count: 2}
phases:
  - run: echo build $JOBRUN_DEVICES; sleep 600
  - {run: echo test $JOBRUN_DEVICES; sleep 100, needs_devices: true}
  - run: echo pack $JOBRUN_DEVICES; sleep 60";
const HOLD_ALL: &str = "devices: {kind: gpu, count: all}\nphases: [{run: sleep 600}]";

/// Starts `job` while another run holds every card, which it does for ten minutes.
async fn behind_a_holder(rig: &Rig, job: impl Future<Output = RunResult>) -> RunResult {
    let later = async {
        sleep(Duration::from_secs(10)).await;
        job.await
    };
    tokio::join!(rig.run(HOLD_ALL), later).1
}

#[tokio::test(start_paused = true)]
async fn cards_are_held_only_for_the_phases_that_need_them() {
    let rig = Rig::new();
    let result = rig.run(BUILD_TEST_PACK).await;
    assert_eq!(result.devices, ["0", "1"]);
    assert_eq!(result.device_seconds.round(), 200.0);
    expect![[r#"
        2s   start on one
        2s   build
        602s lease cards 0,1
        602s test 0,1
        702s release, then RunPhases
        702s pack
        762s halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn cards_that_come_with_a_pod_are_held_throughout() {
    let rig = Rig::on("pod");
    assert_eq!(rig.run(BUILD_TEST_PACK).await.device_seconds.round(), 1520.0);
    expect![[r#"
        2s   start on pod
        2s   build 0,1
        602s test 0,1
        702s pack 0,1
        762s halt on pod
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn no_card_is_taken_for_a_phase_that_has_nothing_to_do() {
    for phases in [
        "[{run: exit 7}, {needs_devices: true, run: exit 0}]",
        "[{needs_devices: true, if: false, run: exit 1}]",
        "[{needs_devices: true, each: [], run: exit 1}]",
    ] {
        let rig = Rig::new();
        rig.run(&format!("devices: {{kind: gpu}}\nphases: {phases}")).await;
        assert!(rig.journal().contains("start") && !rig.journal().contains("lease"), "{phases}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_fails_its_check_is_exchanged() {
    let rig = Rig::new();
    rig.machine.break_card(1);
    let result = rig.run("devices: {kind: gpu, count: 2}\nphases: [{run: echo test $JOBRUN_DEVICES}]").await;
    assert_eq!(result.warnings, ["card 1 is unhealthy, and was skipped: its check exited with 3"]);
    expect![[r#"
        2s   start on one
        2s   lease cards 0,1
        2s   release, then RunPhases
        2s   lease cards 0,2
        2s   test 0,2
        2s   release, then Nothing
        2s   halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_card_fails_its_check_is_a_fault() {
    let rig = Rig::on("pod");
    rig.machine.break_card(1);
    assert_eq!(verdict(&rig.run(BUILD_TEST_PACK).await), "fault 125 []: card 1 is unhealthy: its check exited with 3");
}

#[tokio::test(start_paused = true)]
async fn a_failure_on_a_card_that_has_broken_is_the_machines_fault_and_is_not_retried() {
    let job = "devices: {kind: gpu}\nphases: [{run: break-cards; exit 8, retry: {attempts: 3}, allow_failure: true}]";
    let result = Rig::new().run(job).await;
    assert_eq!(
        verdict(&result),
        "fault 125 [fault]: phase phase1 exited with 8, and card 0 is unhealthy: its check exited with 3"
    );
    assert_eq!(result.phases[0].attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_cards_is_not_the_jobs_time() {
    let rig = Rig::new();
    let result = behind_a_holder(&rig, rig.run("timeout: 1m\ndevices: {kind: gpu}\nphases: [{run: sleep 50}]")).await;
    assert_eq!(verdict(&result), "passed 0 [passed]");
    assert!((590.0..592.0).contains(&result.device_wait_seconds), "{}", result.device_wait_seconds);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_got_no_cards_does_not_wait_for_them_again() {
    let rig = Rig::new();
    let job = "devices: {kind: gpu, wait: 1m}
phases:
  - {run: exit 0, needs_devices: true}
  - {run: exit 0, needs_devices: true, when: always}
  - {run: exit 0, when: always}";
    let result = behind_a_holder(&rig, rig.run(job)).await;
    let verdict = verdict(&result);
    assert!(
        verdict.starts_with("fault 125 [fault skipped passed]: 1 of the gpu cards did not become free within 1m: run ")
    );
    assert!(verdict.ends_with(" holds cards 0,1,2,3"), "{verdict}");
    assert_eq!(result.device_wait_seconds.floor(), 60.0);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_takes_nothing_and_still_counts_as_waiting() {
    let rig = Rig::new();
    let result =
        behind_a_holder(&rig, rig.run_and_cancel("devices: {kind: gpu}\nphases: [{run: exit 0}]", &[102])).await;
    assert_eq!((result.status, result.leases.len(), result.device_wait_seconds.round()), (Status::Cancelled, 0, 100.0));
}

#[tokio::test(start_paused = true)]
async fn the_callers_listener_gets_typed_events_in_order() {
    let events = Collector::default();
    let job = "devices: {kind: gpu}\nphases: [{each: [a], run: echo x}]";
    Rig::new().run_with(job, Cancel::default(), events.clone()).await;
    let name = |event: &Event| format!("{event:?}").split([' ', '(']).next().unwrap().to_owned();
    let names: Vec<String> = events.0.lock().unwrap().iter().map(name).collect();
    expect![[r#"
        RunStarted
        LogOpened
        ChangeKnown
        AttemptStarted
        JobStarted
        TestedKnown
        CardWaitEnded
        LeaseTaken
        PhaseStarted
        ItemStarted
        ItemLogOpened
        Output
        ItemEnded
        PhaseEnded
        PhaseConcluded
        LeaseReturned
        TestedKnown
        AttemptEnded
        Finished"#]]
    .assert_eq(&names.join("\n"));
}

#[tokio::test(start_paused = true)]
async fn with_min_a_job_takes_what_the_machine_can_give() {
    let job = |devices: &str| format!("devices: {{kind: gpu, {devices}}}\nphases: [{{run: exit 0}}]");
    let rig = Rig::new();
    assert_eq!(rig.run(&job("count: 8, min: 2")).await.devices, ["0", "1", "2", "3"]);
    assert_eq!(rig.run(&job("count: 3, min: 2")).await.devices, ["0", "1", "2"]);
    for devices in ["count: 8, min: 5", "count: all, min: 5"] {
        let refusal = "fault 125 [fault]: the job wants 5 of the gpu cards, and 4 can be used here";
        assert_eq!(verdict(&rig.run(&job(devices)).await), refusal);
    }
    rig.machine.board.change_card(0, |card| card.drained = Some("drained".into()));
    assert_eq!(rig.run(&job("count: 4, min: 2")).await.devices, ["1", "2", "3"]);
}

#[tokio::test(start_paused = true)]
async fn with_min_a_job_still_waits_for_the_cards_that_others_hold() {
    let rig = Rig::new();
    let later = async {
        sleep(Duration::from_secs(10)).await;
        rig.run("devices: {kind: gpu, count: 8, min: 2}\nphases: [{run: exit 0}]").await
    };
    let (_, result) = tokio::join!(rig.run("devices: {kind: gpu}\nphases: [{run: sleep 600}]"), later);
    assert_eq!(result.devices.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_pass_on_fewer_cards_than_the_machine_has_is_no_pass_on_all_of_them() {
    let job = "devices: {kind: gpu, count: 8, min: 2}\nphases: [{each: [a], run: exit 0}]";
    let has_inputs = |result: RunResult| result.phases[0].items[0].inputs.is_some();
    let rig = Rig::new();
    assert!(has_inputs(rig.run(job).await));
    rig.machine.board.change_card(0, |card| card.drained = Some("drained".into()));
    assert!(!has_inputs(rig.run(job).await));
}
