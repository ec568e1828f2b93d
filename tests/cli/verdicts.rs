//! What a run is said to have come to, and why.

use crate::support::*;

#[test]
fn a_real_failure_wins_over_a_timeout_and_both_are_shown() {
    let sandbox = Sandbox::on_host();
    let ran = sandbox.run("phases: [{name: t, each: [sleep 600, exit 7], timeout: 1s, run: eval $JOBRUN_ITEM}]");
    ran.ends("failed", 7, "t [exit 7]").says("timed_out: t [sleep 600]").says("failed: t [exit 7]");
}
