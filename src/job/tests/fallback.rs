//! Moving to the next runner.

use super::*;

fn attempts(result: &RunResult) -> Vec<String> {
    result.attempts.iter().map(|attempt| format!("{} {}", attempt.runner, attempt.status)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_machine_fault_moves_the_job_on_and_every_runner_that_was_reached_is_halted() {
    let rig = Rig::on("down,one,two");
    let job = "timeout: 10m
phases:
  - run: echo build on $RUNNER; sleep 500
  - {run: if $RUNNER one lose-runner, allow_failure: true}
  - {run: echo last on $RUNNER, when: always}";
    let result = rig.run(job).await;
    assert_eq!(verdict(&result), "passed 0 [passed passed passed]");
    assert_eq!(attempts(&result), ["down fault", "one fault", "two passed"]);
    let earlier: Vec<Status> = result.attempts[1].phases.iter().map(|phase| phase.status).collect();
    assert_eq!(earlier, [Status::Passed, Status::Fault, Status::Skipped]);
    assert_eq!(result.warnings[1], "runner one: fault (engine): the machine went away; falling back to two");
    expect![[r#"
        2s   start on one
        2s   build on one
        502s halt on one
        504s start on two
        504s build on two
        1004slast on two
        1004shalt on two
    "#]]
    .assert_eq(&rig.journal());
}

#[tokio::test(start_paused = true)]
async fn a_failure_moves_on_only_if_that_was_asked_for() {
    let job = "phases: [{run: if $RUNNER one exit 8}]";
    let mut rig = Rig::on("one,two");
    assert_eq!(attempts(&rig.run(job).await), ["one failed"]);
    rig.request.fall_back_on_failure = true;
    assert_eq!(attempts(&rig.run(job).await), ["one failed", "two passed"]);
}

#[tokio::test(start_paused = true)]
async fn fault_on_makes_an_exit_code_the_machines_fault() {
    let result = Rig::on("one,two").run("phases: [{run: if $RUNNER one exit 75, fault_on: 75}]").await;
    assert_eq!(attempts(&result), ["one fault", "two passed"]);
    assert_eq!(result.attempts[0].fault, Some(FaultKind::Phase));
}

#[tokio::test(start_paused = true)]
async fn a_missing_source_would_be_missing_on_any_runner() {
    let result = Rig::on("one,two").run("sources: {s: {file: /absent}}\nphases: [{run: exit 0}]").await;
    assert_eq!((attempts(&result), result.fault), (vec!["one fault".into()], Some(FaultKind::Source)));
}

#[tokio::test(start_paused = true)]
async fn the_phases_and_the_fault_of_the_last_runner_that_had_any_stay_in_the_result() {
    let result = Rig::on("one,down").run("phases: [{run: exit 0}, {run: lose-runner}]").await;
    assert_eq!(verdict(&result), "fault 125 [passed fault]: the machine went away");
}

#[tokio::test(start_paused = true)]
async fn a_failure_stands_if_the_job_could_start_on_no_other_runner() {
    let mut rig = Rig::on("one,down");
    rig.request.fall_back_on_failure = true;
    let result = rig.run("phases: [{run: exit 3}]").await;
    assert_eq!(attempts(&result), ["one failed", "down fault"]);
    assert_eq!((result.exit_code, result.runner.as_deref()), (3, Some("one")));
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_lists_too_few_cards_is_not_tried() {
    let job = "devices: {kind: gpu, count: 2}\nphases: [{run: exit 0}]";
    assert_eq!(attempts(&Rig::on("small,one").run(job).await), ["one passed"]);
    assert_eq!(
        verdict(&Rig::on("small").run(job).await),
        "fault 125 []: the job wants 2 of the gpu cards, and the runner small lists 1"
    );
}

#[tokio::test(start_paused = true)]
async fn a_change_that_breaks_a_card_on_two_runners_gets_no_third() {
    let rig = Rig::on("one,two,pod");
    let result = rig.run("devices: {kind: gpu}\nphases: [{name: test, run: break-cards; exit 7}]").await;
    assert_eq!((result.status, result.attempts.len()), (Status::Failed, 2));
    assert!(result.reason.unwrap().contains("on one too, so the change is the likely cause"));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_fault_with_a_result_and_a_cleanup() {
    let rig = Rig::on("buggy");
    let result = rig.run("phases: [{run: exit 0}]").await;
    assert_eq!(verdict(&result), "fault 125 []: jobrun has a bug, which is worth reporting: a slip");
}
