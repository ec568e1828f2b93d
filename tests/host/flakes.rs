//! What counts as a flake, and what a flake or a failure on the base branch says about other runs.

use crate::support::*;

/// An item fails if the code, `$BAD` or the sandbox's file `weather` names it.
const SCRIPT: &str = r#"'! grep -qxF "$JOBRUN_ITEM" bad $BOX/weather && [ "$JOBRUN_ITEM" != "${BAD:-}" ]'"#;

fn project(phases: &str) -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.sh("touch weather; git init -qb main code; cd code; touch bad; git add bad; git commit -qm 1");
    let phases = phases.replace("KEYS", &format!("quarantine: '${{{{ history.flaky }}}}', run: {SCRIPT}"));
    sandbox.job(&format!("repo: o/r\nsources: {{code: {{path: code}}}}\nphases: {phases}"));
    sandbox
}

fn on_main(sandbox: &Sandbox, flags: &str) -> Ran {
    sandbox.jobrun(&format!("job.yml --branch main --sha {} {flags}", sandbox.sh("git -C code rev-parse HEAD")))
}

fn pull_request_that_breaks(sandbox: &Sandbox, item: &str) -> Ran {
    sandbox.sh(&format!("cd code; echo '{item}' >bad; git commit -qam change --allow-empty"));
    on_main(sandbox, "--pr 1")
}

fn fail_by_chance(sandbox: &Sandbox, item: &str) {
    sandbox.write("weather", format!("{item}\n"));
    on_main(sandbox, "").exits(1);
    sandbox.write("weather", "");
}

const LIST: &str = "[{each: [a, b], KEYS}]";

#[test]
fn a_failure_and_a_pass_with_equal_inputs_are_a_flake() {
    let sandbox = project(LIST);
    fail_by_chance(&sandbox, "a");
    sandbox.jobrun("rerun last --failed").passes();
    assert_eq!(pull_request_that_breaks(&sandbox, "a").passes().of_items(0, "label")[0], "flaky");
}

#[test]
fn a_pass_with_other_variables_or_on_another_runner_shows_no_flake() {
    let sandbox = project(LIST);
    on_main(&sandbox, "").passes();
    on_main(&sandbox, "-e BAD=a").exits(1);
    assert_eq!(pull_request_that_breaks(&sandbox, "a").exits(1).of_items(0, "label")[0], "new");

    let sandbox = project(LIST);
    sandbox.write("config.yml", "runners: {one: {host: true}, two: {host: true}}");
    fail_by_chance(&sandbox, "a");
    on_main(&sandbox, "--runner two").passes();
    pull_request_that_breaks(&sandbox, "a").exits(1);
}

#[test]
fn uncommitted_code_says_nothing_about_its_branch() {
    let sandbox = project(LIST);
    sandbox.sh("cd code; echo a >bad; git commit -qam broken");
    on_main(&sandbox, "").exits(1);
    sandbox.write("code/bad", "");
    on_main(&sandbox, "").passes();
    fail_by_chance(&sandbox, "a");
    assert_eq!(pull_request_that_breaks(&sandbox, "a").exits(1).of_items(0, "label")[0], "fails_on_base");
}

#[test]
fn a_flake_excuses_only_that_item_of_that_phase() {
    let sandbox = project("[{name: one, each: ['t[ab]', ta, x], KEYS}, {name: two, each: [x], KEYS}]");
    for item in ["t[ab]", "x"] {
        fail_by_chance(&sandbox, item);
        on_main(&sandbox, "").passes();
    }
    pull_request_that_breaks(&sandbox, "t[ab]").passes();
    pull_request_that_breaks(&sandbox, "ta").ends("failed", 1, "one [ta]");
    pull_request_that_breaks(&sandbox, "x").ends("failed", 1, "two [x]");
}

#[test]
fn a_rerun_of_an_old_commit_is_not_the_latest_word_on_its_branch() {
    let sandbox = Sandbox::on_host();
    sandbox.job("repo: o/r\nenv: {SHA: '${{ sha }}'}\nphases: [{each: [a], run: '[ $SHA = 2222 ]'}]");
    let old = sandbox.jobrun("job.yml --branch main --sha 1111").exits(1).run.clone();
    sandbox.jobrun("job.yml --branch main --sha 2222").passes();
    sandbox.jobrun(&format!("rerun {old}")).exits(1);
    assert_eq!(sandbox.jobrun("job.yml --branch main --sha 3333 --pr 1").of_items(0, "label")[0], "new");
}

#[test]
fn an_item_that_passed_only_because_an_earlier_one_failed_is_no_flake() {
    for artifacts in ["[]", "[junk]"] {
        let sandbox = project(&format!(
            "[{{each: [a, b], quarantine: '${{{{ history.flaky }}}}',
              run: 'case $JOBRUN_ITEM in a) [ ! -s $BOX/weather ]; touch junk ;; b) [ ! -e junk ] ;; esac'}}]
artifacts: {artifacts}"
        ));
        fail_by_chance(&sandbox, "a");
        on_main(&sandbox, "").exits(1);
        on_main(&sandbox, "").exits(1);
    }
}

#[test]
fn a_name_that_several_tests_have_is_compared_only_if_they_agree() {
    let sandbox = project(
        r#"[{each: [x, y], item_name: same, run: 'if grep -q $JOBRUN_ITEM bad; then end="<failure/>"; fi;
  echo "<testsuite><testcase name=\"t\">$end</testcase></testsuite>" >$JOBRUN_ITEM.xml; [ -z "$end" ]'}]
junit: '*.xml'"#,
    );
    let labels = || {
        let ran = pull_request_that_breaks(&sandbox, "y");
        [ran.of_items(0, "label")[1].clone(), ran.result["tests"]["failures"][0]["label"].clone()]
    };
    on_main(&sandbox, "").passes();
    assert_eq!(labels(), ["new", "new"]);
    sandbox.sh("cd code; echo x >bad; git commit -qam other");
    on_main(&sandbox, "").exits(1);
    assert!(labels().iter().all(serde_json::Value::is_null));
}

#[test]
fn a_flake_on_one_branch_excuses_nothing_on_another() {
    let sandbox = project(LIST);
    sandbox.write("weather", "a\n");
    sandbox.jobrun("job.yml --branch unfinished").exits(1);
    sandbox.write("weather", "");
    sandbox.jobrun("rerun last --failed").passes();
    pull_request_that_breaks(&sandbox, "a").exits(1);
}

#[test]
fn projects_without_a_repository_do_not_speak_for_each_other() {
    let sandbox = project(LIST);
    sandbox.sh("sed -i /^repo:/d job.yml; mkdir other; echo a >other/bad");
    let of_other_project = || sandbox.jobrun("job.yml --branch main --source code=other");
    fail_by_chance(&sandbox, "a");
    sandbox.jobrun("rerun last --failed").passes();
    assert!(of_other_project().exits(1).of_items(0, "label")[0].is_null());
    sandbox.write("weather", "a\n");
    on_main(&sandbox, "").passes().says("quarantined");
}

#[test]
fn an_outage_that_fails_every_item_puts_none_into_quarantine() {
    let sandbox = project("[{each: [a, b], max_parallel: 2, KEYS}]");
    fail_by_chance(&sandbox, "a\nb");
    sandbox.jobrun("rerun last --failed").passes();
    pull_request_that_breaks(&sandbox, "a").exits(1);
}
