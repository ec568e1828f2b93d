//! Phases that run once for each item.

use serde_json::{Value, json};

use crate::support::*;

fn column(ran: &Ran, phase: usize, field: &str) -> Value {
    ran.result["phases"][phase]["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn items_spread_over_the_cards_first_and_their_logs_stay_whole() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    sandbox.sh("touch rack/busy0");
    // No item ends before six have begun.
    let ran = sandbox.run(&rack.job(
        "count: 3",
        r#"phases:
  - {name: list, run: 'echo "all=$(seq 9 | xargs)" >>$JOBRUN_OUTPUT'}
  - each: ${{ phases.list.outputs.all | split }}
    per_device: 2
    run: |
      echo "begin $JOBRUN_ITEM on $JOBRUN_DEVICES as $VISIBLE"; touch began$JOBRUN_ITEM
      until [ $(ls began* | wc -l) -ge 6 ]; do sleep 0.05; done
      echo "end $JOBRUN_ITEM""#,
    ));
    let lines: Vec<&str> =
        ran.passes().stdout.lines().filter(|line| line.starts_with("begin") || line.starts_with("end")).collect();
    assert!(lines.len() == 18 && lines.chunks(2).all(|pair| pair[1] == format!("end {}", &pair[0][6..7])), "{ran}");
    assert_eq!(
        column(&ran, 1, "devices").as_array().unwrap()[..6],
        ["1", "2", "3", "1", "2", "3"].map(|id| json!([id]))
    );
    ran.says("begin 3 on 3 as 2").says("9 of 9 items passed");
}

#[test]
fn all_items_run_and_the_first_that_failed_gives_the_exit_code() {
    let sandbox = Sandbox::new();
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
    assert_eq!(column(&ran, 0, "status"), json!(["passed", "failed", "failed", "timed_out", "skipped", "passed"]));
    assert_eq!(column(&ran, 0, "flaky"), json!([true, false, false, false, false, false]));
    assert_eq!(
        (&column(&ran, 0, "item")[5], &ran.result["phases"][0]["outputs"]),
        (&json!("$(x) ***"), &json!({"last": "yes"}))
    );
}

#[test]
fn an_item_that_is_not_text_is_json_and_may_be_allowed_to_fail() {
    let ran = Sandbox::new().run(
        r#"env: {SUITE: "${{ item.suite }}"}
phases:
  - each: [{suite: a, ops: [x, "${{ 1 + 1 }}"]}, "${{ [{'suite': 'b'}] }}"]
    allow_failure: ${{ item.suite == 'b' }}
    run: echo "<$SUITE $JOBRUN_ITEM>"; [ $SUITE = a ]
  - run: '[ -z "${SUITE+set}${JOBRUN_ITEM+set}" ]'"#,
    );
    ran.passes().says(r#"<a {"suite":"a","ops":["x",2]}>"#).says(r#"<b {"suite":"b"}>"#).says("allowed to fail");
}

#[test]
fn an_item_whose_card_turns_unhealthy_moves_and_that_card_gets_no_more() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let phase =
        "{each: [a, b, c, d], per_device: 1, run: '[ $JOBRUN_DEVICES = 0 ] || { touch /rack/broken1; exit 8; }'}";
    let ran = sandbox.run(&rack.job("count: 2", &format!("phases: [{phase}]")));
    ran.passes().says("[b]: exited with 8, and card 1 is unhealthy").says("warning: card 1 was set aside");
    assert_eq!(column(&ran, 0, "devices"), json!([["0"], ["0"], ["0"], ["0"]]));
}

#[test]
fn a_cancel_ends_the_running_items_keeps_their_logs_and_starts_no_more() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    sandbox.job(&format!(
        "phases: [{{each: [a, b, c], max_parallel: 2, run: 'echo \"<$JOBRUN_ITEM>\"; sleep {seconds}; :'}}]"
    ));
    let started = sandbox.start("job.yml");
    eventually("two items", || sleepers(&seconds) == 2);
    started.signal(nix::sys::signal::SIGTERM);
    started.finish().ends("cancelled", 130, "").says("<a>").says("<b>").never_says("[c]");
    assert_eq!(sleepers(&seconds), 0);
}
