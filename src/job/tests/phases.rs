//! Which phases run, retries, and timeouts.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_failure_decides_which_later_phases_run() {
    let rig = Rig::new();
    let job = "phases:
  - {name: soft, run: echo soft; exit 3, allow_failure: true}
  - {run: echo too early, when: failure}
  - {run: echo ruled out, if: phases.soft.status == 'passed'}
  - {name: test, run: echo test; sleep 10; exit 8}
  - {run: echo too late}
  - {run: echo dump; exit 5, when: failure}
  - {run: echo last, when: always}";
    assert_eq!(
        verdict(&rig.run(job).await),
        "failed 8 [failed skipped skipped failed skipped failed passed]: phase test exited with 8"
    );
    expect![[r#"
        2s   start on one
        2s   soft
        2s   test
        12s  dump
        12s  last
        12s  halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn variables_and_outputs_reach_later_phases() {
    let rig = Rig::new();
    let job = "env: {A: job, B: job, LATE: '${{ phases.first.outputs.x }}'}
phases:
  - {name: first, run: echo $A $LATE; export A=file; export B=file; output x=late}
  - {env: {B: phase}, run: echo $A $B $LATE}";
    assert_eq!(verdict(&rig.run(job).await), "passed 0 [passed passed]");
    expect![[r#"
        2s   start on one
        2s   job (unset)
        2s   file phase late
        2s   halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_its_delay_and_a_late_pass_is_flaky() {
    let rig = Rig::new();
    let result =
        rig.run("phases: [{run: echo try $TRY; if $TRY 3 exit 0; exit 7, retry: {attempts: 5, delay: 1m}}]").await;
    assert_eq!((result.status, result.phases[0].attempts, result.phases[0].flaky), (Status::Passed, 3, true));
    expect![[r#"
        2s   start on one
        2s   try 1
        62s  try 2
        122s try 3
        122s halt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn the_last_attempt_gives_the_exit_code() {
    let result = Rig::new().run("phases: [{run: if $TRY 1 exit 7; exit 8, retry: {attempts: 2}}]").await;
    assert_eq!(verdict(&result), "failed 8 [failed]: phase phase1 exited with 8");
    assert_eq!((result.phases[0].attempts, result.phases[0].flaky), (2, false));
}

#[tokio::test(start_paused = true)]
async fn a_phases_own_timeout_stops_it_and_may_be_retried() {
    let rig = Rig::new();
    let result = rig.run("phases: [{run: echo try $TRY; sleep 3600, timeout: 10m, retry: {attempts: 2}}]").await;
    assert_eq!(verdict(&result), "timed_out 124 [timed_out]: phase phase1 ran past its timeout of 10m");
    expect![[r#"
        2s   start on one
        2s   try 1
        602s stop
        602s try 2
        1202sstop
        1202shalt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn the_jobs_timeout_is_neither_retried_nor_allowed_and_leaves_the_last_phases_a_moment() {
    let rig = Rig::new();
    let job = "timeout: 1h
phases:
  - {run: sleep 7200, allow_failure: true, retry: {attempts: 3}}
  - {run: echo quick; sleep 10, when: always}
  - {run: echo slow; sleep 10, when: failure}
  - {run: echo too late, when: always}";
    assert_eq!(
        verdict(&rig.run(job).await),
        "timed_out 124 [timed_out passed timed_out skipped]: the job ran past its timeout of 1h"
    );
    expect![[r#"
        2s   start on one
        3600sstop
        3600squick
        3610sslow
        3615sstop
        3615shalt on one
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn nothing_more_starts_beside_a_script_that_cannot_be_ended() {
    let job = "phases:
  - {run: ignore-stop; sleep 3600, timeout: 1m, allow_failure: true, retry: {attempts: 2}}
  - {run: echo last, when: always}";
    let result = Rig::new().run(job).await;
    assert_eq!(verdict(&result), "timed_out 124 [timed_out skipped]: phase phase1 ran past its timeout of 1m");
    assert_eq!(result.phases[0].attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_source_is_not_the_jobs_time() {
    let rig = Rig::new();
    let upload = async {
        sleep(Duration::from_secs(300)).await;
        fs::write(rig.home.path().join("wheel"), "").unwrap();
    };
    let job = format!("timeout: 1m\nsources: {{s: {{file: {}/wheel, wait: 1h}}}}", rig.home.path().display());
    let job = format!("{job}\nphases: [{{run: sleep 50}}]");
    let (result, ()) = tokio::join!(rig.run(&job), upload);
    assert_eq!(verdict(&result), "passed 0 [passed]");
    assert!(result.seconds > 350.0);
}

#[tokio::test(start_paused = true)]
async fn the_jobs_time_runs_again_once_a_source_has_come() {
    let rig = Rig::on("stuck");
    let upload = async {
        sleep(Duration::from_secs(300)).await;
        fs::write(rig.home.path().join("wheel"), "").unwrap();
    };
    let job = format!("timeout: 1m\nsources: {{s: {{file: {}/wheel, wait: 1h}}}}", rig.home.path().display());
    let job = format!("{job}\nphases: [{{run: exit 0}}]");
    let (result, ()) = tokio::join!(rig.run(&job), upload);
    assert_eq!(result.status, Status::TimedOut);
    assert!((360.0..380.0).contains(&result.seconds), "{}", result.seconds);
}
