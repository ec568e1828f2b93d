//! What a run is said to have come to, and why.

use crate::support::*;

#[test]
fn a_real_failure_wins_over_a_timeout_and_both_are_shown() {
    let sandbox = Sandbox::on_host();
    let ran = sandbox.run("phases: [{name: t, each: [sleep 600, exit 7], timeout: 2s, run: eval $JOBRUN_ITEM}]");
    ran.ends("failed", 7, "t [exit 7]").says("timed_out: t [sleep 600]").says("failed: t [exit 7]");
}

/// Fails if the server of an earlier script still runs, and leaves one of its own. A zombie has no command line.
const SERVE: &str = "! grep -sq sleep /proc/$(cat pid || echo none)/cmdline || exit 9; sleep 600 & echo $! >pid";

#[test]
fn no_script_meets_the_server_of_one_that_failed() {
    let sandbox = Sandbox::on_host();
    let items = format!("phases: [{{each: [3, 0], retry: {{attempts: 2}}, run: '{SERVE}; exit $JOBRUN_ITEM'}}]");
    let ran = sandbox.run(&items);
    assert_eq!(ran.ends("failed", 3, "").result["phases"][0]["items"][1]["status"], "passed", "{ran}");
}

#[test]
fn what_an_item_started_on_a_card_ends_with_it() {
    let sandbox = Sandbox::on_host();
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.write("nodes/card0", "");
    sandbox.config(&format!("device_kinds: {{{kind}: {{node: '{}/card{{id}}'}}}}", sandbox.path("nodes").display()));
    sandbox.run(&format!("devices: {{kind: {kind}}}\nphases: [{{each: [a, b], run: '{SERVE}'}}]")).passes();
}

#[test]
fn a_run_whose_result_cannot_be_written_does_not_pass() {
    let sandbox = Sandbox::on_host();
    sandbox.job("phases: [{run: rmdir $BOX/out; touch $BOX/out; exit $CODE}]");
    sandbox.jobrun("job.yml --result out/result.json -e CODE=0").faults("disk", "cannot write the result to --result");
    sandbox.sh("rm out");
    sandbox.jobrun("job.yml --result out/result.json -e CODE=7").ends("failed", 7, "").says("warning: cannot write");
}

#[test]
fn words_in_the_output_of_a_failure_can_make_it_the_machines_fault() {
    let sandbox = Sandbox::on_host();
    let run = |script: &str| {
        sandbox.run(&format!("phases: [{{fault_on: [75, {{output: '^NCCL error|ECC'}}], run: '{script}'}}]"))
    };
    run("echo NCCL error; seq 99999; exit 1").faults("phase", "its output has `^NCCL error|ECC`");
    run("echo no NCCL error; exit 1").ends("failed", 1, "");
    run("echo NCCL error").passes();
    sandbox.run("phases: [{fault_on: [{output: 'a|'}], run: x}]").is_refused("matches any output");
}

#[test]
fn reserved_exit_codes_keep_their_meaning() {
    let sandbox = Sandbox::on_host();
    let ran = sandbox.run("phases: [{run: exit 125}]");
    assert_eq!(ran.ends("failed", 1, "exited with 125").result["phases"][0]["exit_code"], 125);
    sandbox.run("phases: [{run: exit 75, fault_on: [75]}]").faults("phase", "exited with 75");
}

#[test]
fn retries_count_all_attempts() {
    let sandbox = Sandbox::on_host();
    let job = |attempts| {
        format!("phases: [{{run: 'echo >>n; [ $(wc -l <n) = 3 ]', retry: {{attempts: {attempts}, delay: 10ms}}}}]")
    };
    assert_eq!(sandbox.run(&job(5)).passes().result["phases"][0]["attempts"], 3);
    assert_eq!(sandbox.run(&job(2)).ends("failed", 1, "").result["phases"][0]["attempts"], 2);
}
