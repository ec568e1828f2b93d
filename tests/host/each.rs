//! Phases that run once for each item. `tests/engine` has those that need cards in a container.

use serde_json::json;

use crate::support::*;

#[test]
fn all_items_run_and_the_first_that_failed_gives_the_exit_code() {
    let sandbox = Sandbox::on_host();
    sandbox.env("TOKEN", "hunter2-token");
    let ran = sandbox.run(
        r#"secrets: [TOKEN]
phases:
  - name: test
    each: [flaky, late, early, hang, left-out, '$(x) ${{ host_env.TOKEN }}']
    if: item != 'left-out'
    max_parallel: 3
    retry: {attempts: 2}
    timeout: "${{ '1s' if item == 'hang' else '1h' }}"
    run: |
      case $JOBRUN_ITEM in
        flaky) mkdir once || exit 0; exit 5 ;;
        late) until [ -e failed ]; do sleep 0.05; done; exit 6 ;;
        early) touch failed; exit 7 ;;
        hang) sleep 600 ;;
        *) echo "<$JOBRUN_ITEM>"; echo last=yes >>$JOBRUN_OUTPUT ;;
      esac"#,
    );
    ran.ends("failed", 6, "phase test [late] exited with 6")
        .says("flaky: test [flaky]")
        .says("<$(x) ***>")
        .never_says("hunter2");
    assert_eq!(ran.of_items(0, "status"), json!(["passed", "failed", "failed", "timed_out", "skipped", "passed"]));
    assert_eq!(ran.of_items(0, "flaky"), json!([true, false, false, false, false, false]));
    assert_eq!(
        (&ran.of_items(0, "item")[5], &ran.result["phases"][0]["outputs"]),
        (&json!("$(x) ***"), &json!({"last": "yes"}))
    );
}

#[test]
fn an_item_that_is_not_text_is_json_and_may_be_allowed_to_fail() {
    let ran = Sandbox::on_host().run(
        r#"env: {SUITE: "${{ item.suite }}"}
phases:
  - each: [{suite: a, ops: [x, "${{ 1 + 1 }}"]}, "${{ [{'suite': 'b'}] }}"]
    allow_failure: ${{ item.suite == 'b' }}
    run: echo "<$SUITE $JOBRUN_ITEM>"; [ $SUITE = a ]
  - run: '[ -z "${SUITE+set}${JOBRUN_ITEM+set}" ]'"#,
    );
    ran.passes().says(r#"<a {"suite":"a","ops":["x",2]}>"#).says(r#"<b {"suite":"b"}>"#).says("allowed to fail");
}

/// `bad` fails while the sandbox has a file `broken`. `slow` then waits, and reports a failure as it is ended.
const STOPPED: &str = r#"junit: ['*.xml']
phases:
  - name: test
    each: [good, slow, bad, last]
    max_parallel: 2
    max_failures: ${{ 1 if pr else none }}
    run: |
      report() { echo "<testsuite><testcase name='$JOBRUN_ITEM'>$1</testcase></testsuite>" >$JOBRUN_ITEM.xml; }
      if [ -e $BOX/broken ]; then
        case $JOBRUN_ITEM in
          slow) trap "report '<failure/>'; exit 1" TERM; touch waits; [ -e $BOX/hurry ] || sleep 600 ;;
          bad) until [ -e waits ]; do sleep 0.05; done; report '<failure/>'; exit 7 ;;
        esac
      fi
      report"#;

#[test]
fn a_list_that_is_stopped_has_one_failure_and_a_rerun_runs_all_that_has_not_passed() {
    let sandbox = Sandbox::on_host();
    sandbox.write("broken", "");
    let ran = sandbox.job(STOPPED).jobrun("job.yml --repo o/r --pr 1 --sha 1111");
    ran.ends("failed", 7, "stopped by `max_failures`: 1 item did not run, and 1 did not finish");
    assert_eq!(ran.of_items(0, "status"), json!(["passed", "skipped", "failed", "skipped"]));
    ran.says("slow.xml is left out").says("tests: 1 passed, 1 failed, 0 skipped; a list was stopped");

    sandbox.write("hurry", "");
    let on_main = sandbox.jobrun("job.yml --repo o/r --sha 2222");
    assert_eq!(on_main.exits(7).of_items(0, "status"), json!(["passed", "passed", "failed", "passed"]));

    sandbox.sh("rm broken");
    let again = sandbox.jobrun(&format!("rerun {} --failed", ran.run));
    assert_eq!(again.passes().of_items(0, "attempts"), json!([0, 1, 1, 1]));
}

#[test]
fn max_failures_is_a_number_from_1_for_a_list() {
    let sandbox = Sandbox::on_host();
    for value in ["0", "-1", "many", "'${{ 1 - 1 }}'"] {
        let job = format!("phases: [{{each: [a], max_failures: {value}, run: ':'}}]");
        sandbox.run(&job).is_refused("is not a whole number from 1");
    }
    sandbox.run("phases: [{max_failures: 1, run: ':'}]").is_refused("has no meaning without `each`");
}
