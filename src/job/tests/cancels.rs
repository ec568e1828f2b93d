//! A run that is asked to end.

use std::sync::mpsc;

use super::*;

const JOB: &str = "phases:
  - {run: echo work; sleep 3600}
  - {run: echo dump, when: failure}
  - {run: echo quick; sleep 3, when: always}
  - {run: echo slow; sleep 60, when: always}
  - {run: echo too late, when: always}";

#[tokio::test(start_paused = true)]
async fn a_cancel_stops_the_phase_and_gives_the_last_phases_a_few_seconds() {
    let rig = Rig::new();
    assert_eq!(
        verdict(&rig.run_and_cancel(JOB, &[100]).await),
        "cancelled 130 [cancelled skipped passed cancelled skipped]: cancelled by the test"
    );
    expect![[r#"
        2s   start on one
        2s   work
        100s stop
        100s quick
        103s slow
        104s halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn a_second_cancel_skips_the_waiting_and_not_the_cleanup() {
    let rig = Rig::new();
    assert_eq!(
        verdict(&rig.run_and_cancel(JOB, &[100, 101]).await),
        "cancelled 130 [cancelled skipped cancelled skipped skipped]: cancelled by the test"
    );
    expect![[r#"
        2s   start on one
        2s   work
        100s stop
        100s quick
        101s halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_not_started_is_halted_too() {
    let rig = Rig::on("stuck,one");
    assert_eq!(verdict(&rig.run_and_cancel(JOB, &[100]).await), "cancelled 130 []: cancelled by the test");
    expect![[r#"
        100s halt on stuck
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_the_pause_before_a_retry() {
    let result = Rig::new().run_and_cancel("phases: [{run: exit 1, retry: {attempts: 2, delay: 1h}}]", &[100]).await;
    assert_eq!(verdict(&result), "cancelled 130 [cancelled]: cancelled by the test");
    assert!(result.seconds < 101.0);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_only_its_own_run() {
    let rig = Rig::new();
    let job = "phases: [{run: sleep 600}]";
    let (cancelled, other) = tokio::join!(rig.run_and_cancel(job, &[100]), rig.run(job));
    assert_eq!((cancelled.status, other.status), (Status::Cancelled, Status::Passed));
}

/// Stands for a disk that hangs while the log is written.
struct HangingListener {
    cancel: Cancel,
    until: mpsc::Receiver<()>,
}

impl Listener for HangingListener {
    fn on_event(&mut self, event: &Event, _: Timestamp) {
        if let Event::PhaseStarted { .. } = event {
            self.cancel.request("cancelled by the test");
            self.until.recv_timeout(Duration::from_secs(60)).expect("the job is halted while the listener hangs");
        }
    }
}

/// Paused time stands still while any blocking work is going on, so this test has real time.
#[tokio::test]
async fn a_listener_that_hangs_does_not_keep_a_cancelled_job_or_its_cards() {
    let rig = Rig::new();
    let cancel = Cancel::default();
    let (resume, until) = mpsc::channel();
    let resuming = async {
        while !rig.journal().contains("halt") || !rig.machine.board.places().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
        resume.send(()).unwrap();
    };
    let job = "devices: {kind: gpu}\nphases: [{run: sleep 3600}]";
    let (result, ()) = tokio::join!(rig.run_with(job, cancel.clone(), HangingListener { cancel, until }), resuming);
    assert_eq!(result.status, Status::Cancelled);
}
