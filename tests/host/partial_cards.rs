//! A run that leaves items out needs only the cards of those that it runs.

use crate::support::*;

/// The runners `one`, `two` and `four` have that many cards.
fn machines() -> (Sandbox, String) {
    let sandbox = Sandbox::without_engine();
    let kind = format!("kind{}", fastrand::u32(..));
    let runner = |name: &str, ids: &str| format!("{name}: {{host: true, devices: {{{kind}: [{ids}]}}}}");
    let runners = [runner("one", "0"), runner("two", "1, 2"), runner("four", "3, 4, 5, 6")].join(", ");
    sandbox.config(&format!("device_kinds: {{{kind}: {{visible_env: VISIBLE}}}}\nrunners: {{{runners}}}"));
    (sandbox, format!("devices: {{kind: {kind}, count: 4}}"))
}

/// An item's name ends in its number of cards. It fails while the sandbox has a file of that name.
fn list(each: &str) -> String {
    let run = "'echo \"ran $JOBRUN_ITEM on $JOBRUN_DEVICES.\"; [ ! -e $BOX/$JOBRUN_ITEM ]'";
    format!("{{each: {each}, item_devices: '${{{{ item[-1] }}}}', run_all: false, run: {run}}}")
}

const LISTING: &str = "{name: list, run: 'echo all=a1 b1 c2 d4 >>$JOBRUN_OUTPUT'}";
const LISTED: &str = "'${{ phases.list.outputs.all | split }}'";

#[test]
fn chosen_items_run_on_a_machine_that_is_too_small_for_the_whole_job() {
    let (sandbox, devices) = machines();
    for phases in [
        list("[a1, b1, c2, d4]"),
        format!("{LISTING}, {}", list(LISTED)),
        format!("{}, {}", list("[a1, b1]"), list("[c2, d4]")),
    ] {
        sandbox.job(&format!("{devices}\nphases: [{phases}]"));
        let run = |flags: &str| sandbox.jobrun(&format!("job.yml {flags}"));
        run("--runner one --item '*1'").passes().says("ran a1 on 0.").says("ran b1 on 0.");
        run("--runner two --item a1 --item c2").passes().says("ran c2 on 1,2.");
        run("--runner one --item a1 --item c2").faults("device", "wants 2 of").never_says("ran c2");
        run("--runner two").faults("device", "wants 4 of").never_says("ran a1");
    }
}

#[test]
fn a_script_that_gets_all_cards_or_counts_them_still_needs_them_all() {
    let (sandbox, devices) = machines();
    for phase in [
        "{needs_devices: true, run: echo whole}",
        "{needs_devices: true, if: phases.list.outputs.all, run: echo whole}",
        "{needs_devices: true, each: [b1], run: echo whole}",
        "{if: devices.count > 1, each: [b1], per_device: 1, run: echo whole}",
    ] {
        sandbox.job(&format!("{devices}\nphases: [{LISTING}, {}, {phase}]", list("[a1]")));
        sandbox.jobrun("job.yml --runner one --item '*1'").faults("device", "wants 4 of").never_says("whole\n");
    }
}

#[test]
fn a_run_that_leaves_out_passed_items_needs_the_cards_of_the_others() {
    let (sandbox, devices) = machines();
    sandbox.job(&format!("{devices}\nphases: [{LISTING}, {}]", list(LISTED))).write("b1", "");
    let first = sandbox.jobrun("job.yml --sha abcd --runner four").exits(1).run.clone();
    sandbox.jobrun(&format!("rerun {first} --runner one")).faults("device", "wants 4 of");
    sandbox.jobrun(&format!("rerun {first} --runner one --failed")).exits(1).says("ran b1 on 0.");
    sandbox.sh("rm b1");
    sandbox.jobrun("job.yml --sha abcd --runner one --skip-passed").passes().says("ran b1 on 0.");

    // Nothing has passed, so this is a whole run.
    sandbox.job(&format!("{devices}\nphases: [{}]", list("[a1]")));
    sandbox.jobrun("job.yml --sha abcd --runner one --skip-passed").faults("device", "wants 4 of");
}

#[test]
fn a_rerun_goes_to_a_runner_that_has_the_cards_of_its_items() {
    let (sandbox, devices) = machines();
    sandbox.job(&format!("{devices}\nphases: [{LISTING}, {}]", list(LISTED))).write("c2", "");
    let first = sandbox.jobrun("job.yml --sha abcd --runner four").exits(1).run.clone();
    for (flags, runner) in [("--failed", "two"), ("--item a1", "one"), ("--item d4", "four"), ("", "four")] {
        let again = sandbox.jobrun(&format!("rerun {first} --runner one,two,four {flags}"));
        assert_eq!(again.result["attempts"][0]["runner"], runner, "{again}");
        assert_eq!(again.result["attempts"].as_array().unwrap().len(), 1, "{again}");
    }
}

#[test]
fn a_rerun_refuses_another_number_of_cards_if_the_job_would_test_something_else() {
    let (sandbox, devices) = machines();
    let devices = devices.replace("count: 4", "count: all");
    let first = list("[a1]");
    for (phases, is_refused) in [
        (first.clone(), false),
        (format!("{first}, {{when: failure, needs_devices: true, run: ':'}}"), false),
        (format!("{first}, {{if: devices.count >= 4, run: exit 1}}"), true),
        (format!("{first}, {{needs_devices: true, run: '[ $JOBRUN_DEVICES = 0 ]'}}"), true),
        (first.replace("item[-1]", "devices.count"), true),
    ] {
        sandbox.job(&format!("{devices}\nphases: [{phases}]")).write("a1", "");
        sandbox.jobrun("job.yml --sha abcd --runner four").exits(1);
        sandbox.sh("rm a1");
        let again = sandbox.jobrun("rerun last --failed --runner one");
        match is_refused {
            true => again.ends("fault", 2, "this has changed: the number of cards, from 4 to 1"),
            false => again.passes(),
        };
    }
}

const WIDE_ITEM: &str =
    "phases: [{each: [a, wide], if: item != 'wide' or devices.count >= 4, run: '[ $JOBRUN_ITEM = a ]'}]";

#[test]
fn a_failure_stands_if_the_next_runner_leaves_it_out() {
    let (sandbox, devices) = machines();
    sandbox.job(&format!("{}\n{WIDE_ITEM}", devices.replace("count: 4", "count: all")));
    let ran = sandbox.jobrun("job.yml --runner four,one --fallback-on failure");
    ran.ends("failed", 1, "the failure on four stands: the item wide of phase");
}

#[test]
fn a_chosen_item_that_its_if_rules_out_is_no_pass() {
    let (sandbox, devices) = machines();
    sandbox.job(&format!("{}\n{WIDE_ITEM}", devices.replace("count: 4", "count: all")));
    sandbox.jobrun("job.yml --runner one --item a").passes();
    sandbox.jobrun("job.yml --runner one --item a --item wide").ends(
        "fault",
        2,
        "`wide` matches no item that would run",
    );
}

#[test]
fn a_rerun_does_not_pass_without_what_failed_on_an_earlier_runner() {
    let (sandbox, _) = machines();
    sandbox.job(
        "phases:
  - {name: list, run: 'if mkdir $BOX/1; then all=\"a c\"; elif mkdir $BOX/2; then exit 1; fi; echo all=${all:-a} >>$JOBRUN_OUTPUT'}
  - {name: t, each: '${{ phases.list.outputs.all | split }}', run: '[ $JOBRUN_ITEM != c ]'}",
    );
    sandbox.jobrun("job.yml --sha abcd --runner one,two --fallback-on failure").ends("failed", 1, "phase list");
    sandbox.jobrun("rerun last --failed").ends("fault", 2, "the item c of phase t failed there, and has not run now");
}
