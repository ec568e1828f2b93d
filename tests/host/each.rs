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
