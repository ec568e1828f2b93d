//! Leaving items out: those that have passed, and those that `--item` does not name.

use super::*;

/// The items whose script ran in the last attempt.
fn ran(result: &RunResult) -> String {
    result.items().filter(|(_, item)| item.attempts > 0).map(|(_, item)| item.name.as_str()).collect()
}

/// `b` fails on the runner `one`, and `c` exports a variable.
const JOB: &str = "devices: {kind: gpu, count: all}
params: {level: {default: low}}
phases:
  - {each: [x], run_all: true, run: echo build}
  - {each: [a, b, c, d], per_device: 1, run: if $JOBRUN_ITEM c export C=1; if $JOBRUN_ITEM b if $RUNNER one exit 1}
  - {each: [y], when: failure, run: echo tidy}";

#[tokio::test(start_paused = true)]
async fn skip_passed_runs_only_what_has_not_passed_with_the_same_inputs() {
    let mut rig = Rig::new();
    rig.request.skip_passed = true;
    rig.request.sha = "1111".parse().ok();
    let first = rig.run(JOB).await;
    assert_eq!((ran(&first).as_str(), first.exit_code), ("xabcdy", 1));
    let second = rig.run(JOB).await;
    assert_eq!((ran(&second).as_str(), second.exit_code), ("xbcy", 1));
    assert_eq!(second.devices.len(), 2);

    rig.request.runners = vec!["two".into()];
    let third = rig.run(JOB).await;
    assert_eq!((ran(&third).as_str(), third.exit_code), ("xbc", 0));
    let reused = &third.phases[1].items[0];
    assert_eq!((reused.status, reused.reused.as_ref()), (Status::Passed, Some(&first.run)));

    let usual = rig.request.clone();
    for other in [
        Request { sha: "abcd".parse().ok(), ..usual.clone() },
        Request { params: vec![("level".into(), "high".into())], ..usual.clone() },
        Request { image: Some("other".into()), ..usual.clone() },
        Request { env: vec![("A".parse().unwrap(), Some("1".into()))], ..usual.clone() },
        Request { skip_passed: false, ..usual.clone() },
    ] {
        rig.request = other;
        assert_eq!(ran(&rig.run(JOB).await), "xabcd", "{:?}", rig.request);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_repeats_a_list_that_may_be_a_build_but_no_test_that_has_passed() {
    let job = "phases:
  - {each: [x, y], run: echo build}
  - {each: [a, b, c], run: if $JOBRUN_ITEM b if $RUNNER one lose-runner}";
    let result = Rig::on("one,two").run(job).await;
    assert_eq!((ran(&result).as_str(), result.exit_code), ("xybc", 0));
    assert_eq!(result.phases[1].items[0].reused, Some(result.run.clone()));
}

#[tokio::test(start_paused = true)]
async fn item_flags_choose_from_a_list_that_a_phase_makes_and_each_must_match() {
    let job = "phases:
  - {name: list, run: 'output tests=[\"add\",\"sub\",\"mul\"]'}
  - {each: '${{ phases.list.outputs.tests | fromjson }}', run: echo $JOBRUN_ITEM}
  - run: echo publish";
    let mut rig = Rig::on("one,two");
    rig.request.items = vec!["a*".into(), "mul".into()];
    let result = rig.run(job).await;
    assert_eq!((ran(&result).as_str(), result.exit_code, result.partial), ("addmul", 0, true));

    rig.request.items = vec!["sup".into()];
    let result = rig.run(job).await;
    expect!["fault 2 [passed passed skipped]: --item: `sup` matches no item that would run (did you mean `sub`?)"]
        .assert_eq(&verdict(&result));
    assert_eq!(result.attempts.len(), 1);
}
