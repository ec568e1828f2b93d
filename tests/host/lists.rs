//! Lists that come out empty, and names in lists that look like patterns or hold secrets.

use crate::support::*;

#[test]
fn an_empty_list_fails_unless_the_job_allows_it() {
    let sandbox = Sandbox::on_host();
    let run = |filter: &str, keys: &str| {
        sandbox.run(&format!(
            "phases:
  - {{name: list, run: 'echo \"tests=$(ls tests | xargs)\" >>$JOBRUN_OUTPUT'}}
  - {{name: test, each: \"${{{{ phases.list.outputs.tests{filter} }}}}\", run: ':', {keys}}}"
        ))
    };
    for filter in [" | split", " | split(',')", ""] {
        run(filter, "").ends("failed", 1, "phase test has an empty list");
        run(filter, "allow_empty: true").passes();
    }
    run(" | split", "allow_failure: true").passes().says("allowed to fail");
}

#[test]
fn a_list_whose_items_are_all_ruled_out_counts_as_empty() {
    let sandbox = Sandbox::on_host();
    let run = |keys: &str| sandbox.run(&format!("phases: [{{each: [a, b], run: exit 4, {keys}}}]"));
    run("if: item == 'c'").ends("failed", 1, "an `if` that is false for every item");
    run("if: item == 'c', allow_empty: true").passes();
    sandbox.write("changed", "c");
    sandbox.job("phases: [{each: [], run: ':', if: changed}]").jobrun("job.yml --changed changed").exits(1);
    sandbox
        .job("phases: [{each: [a, b], run: exit 4, if: item in changed}]")
        .jobrun("job.yml --changed changed")
        .passes();
}

#[test]
fn text_that_is_taken_for_a_number_or_for_false_skips_no_test() {
    let sandbox = Sandbox::on_host();
    for condition in ["not item.skip", "item.cards <= 4", "item.skip == false"] {
        sandbox.job(&format!(
            "phases: [{{each: [{{skip: false, cards: 2}}], if: {condition}, allow_empty: true, run: exit 4}}]"
        ));
        sandbox.jobrun("job.yml").ends("failed", 1, "text");
    }
    let ran = sandbox
        .run("phases: [{name: a, run: echo skip=no >>$JOBRUN_OUTPUT}, {if: not phases.a.outputs.skip, run: exit 4}]");
    assert_ne!(ran.says("`phases.a.outputs.skip` is the text 'no'").code, Some(0));
    sandbox.run("params: {quick: {default: false}}\nskip: [{if: params.quick}]\nphases: [{run: exit 4}]").exits(4);
}

#[test]
fn a_name_that_a_phase_gives_to_quarantine_is_not_a_glob() {
    let sandbox = Sandbox::on_host();
    let run = |quarantine: &str| {
        sandbox.run(&format!(
            "params: {{known: {{default: 't[ab]'}}}}\nphases:
  - {{name: list, run: 'echo known=t[ab] >>$JOBRUN_OUTPUT'}}
  - {{each: ['t[ab]', ta], quarantine: '${{{{ {quarantine} }}}}', run: exit 4}}"
        ))
    };
    run("phases.list.outputs.known").ends("failed", 4, "[ta]");
    run("params.known").passes();
}

#[test]
fn an_error_about_a_long_item_shows_no_part_of_a_secret_in_it() {
    let sandbox = Sandbox::on_host();
    let token = "ghp_0123456789abcdefghijklmnopqrstuvwxyz";
    let item = format!(r#"[{{"file": "{}", "token": "{token}"}}]"#, "x".repeat(50));
    let job = "secrets: [TOKEN]\nphases:
  - {name: list, run: 'echo \"tests=$ITEMS\" >>$JOBRUN_OUTPUT'}
  - {each: '${{ phases.list.outputs.tests | fromjson }}', estimate: '${{ item.seconds }}s', run: ':'}";
    let ran = sandbox.env("TOKEN", token).env("ITEMS", item).job(job).jobrun("job.yml -e ITEMS");
    ran.ends("failed", 1, "the item is").never_says(&token[..12]);
}

#[test]
fn the_order_of_a_list_does_not_decide_who_is_blamed() {
    let sandbox = Sandbox::on_host();
    for list in ["[1, 99]", "[99, 1]"] {
        sandbox.run(&format!("phases: [{{each: {list}, fault_on: [99], run: exit $JOBRUN_ITEM}}]")).exits(125);
    }
}

#[test]
fn a_list_of_changes_that_is_empty_or_on_one_line_skips_no_test() {
    let sandbox = Sandbox::on_host();
    sandbox.job(
        "skip: [{only_changed: '**/*.md'}]\naffected: {units: [{match: '.', unit: all}], suites: [{match: '.', suite: s}]}
phases: [{each: '${{ affected }}', run: exit 4}]",
    );
    sandbox.write("changed", "");
    sandbox.jobrun("job.yml --changed changed").exits(4);
    sandbox.write("changed", "libs/a.py README.md\n");
    sandbox.jobrun("job.yml --changed changed").is_refused("put each on a line of its own");
}
