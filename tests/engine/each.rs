//! Phases that run once for each item.

use serde_json::json;

use crate::support::*;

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
        ran.of_items(1, "devices").as_array().unwrap()[..6],
        ["1", "2", "3", "1", "2", "3"].map(|id| json!([id]))
    );
    ran.says("begin 3 on 3 as 2").says("9 of 9 items passed");
}

#[test]
fn an_item_whose_card_turns_unhealthy_moves_and_that_card_gets_no_more() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let phase =
        "{each: [a, b, c, d], per_device: 1, run: '[ $JOBRUN_DEVICES = 0 ] || { touch /rack/broken1; exit 8; }'}";
    let ran = sandbox.run(&rack.job("count: 2", &format!("phases: [{phase}]")));
    ran.passes().says("[b]: exited with 8, and card 1 is unhealthy").says("warning: card 1 was set aside");
    assert_eq!(ran.of_items(0, "devices"), json!([["0"], ["0"], ["0"], ["0"]]));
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
