//! The container, as it is run, is among an item's inputs.

use crate::support::*;

const LIST: &str = "phases: [{each: [a, b], run: '[ $(cat /code/mode || echo $MODE) = lax ]'}]";

#[test]
fn a_pass_is_not_reused_after_the_runners_options_or_an_env_file_have_changed() {
    let sandbox = Sandbox::new();
    sandbox.write("variables", "MODE=lax");
    sandbox.job(&format!("container: {{image: test/full, options: --env-file variables}}\n{LIST}"));
    let run = || sandbox.jobrun("job.yml --sha abcd --skip-passed");
    let first = run().passes().run.clone();
    run().passes().says("2 items are left out");
    sandbox.write("variables", "MODE=strict");
    run().exits(1);
    sandbox.jobrun(&format!("rerun {first} --failed")).ends("fault", 2, "this has changed: the container's options");
    sandbox.write("variables", "MODE=lax");
    sandbox.config("runners: {own: {docker: '', options: -e MODE=strict}}");
    run().exits(1);
}

#[test]
fn a_mounted_checkout_is_code_and_any_other_mount_needs_a_commit() {
    let sandbox = Sandbox::new();
    sandbox.job(&format!("container: {{image: test/full, options: -v $BOX/code:/code}}\n{LIST}"));
    let passes_and_then_fails = |flags: &str| {
        sandbox.write("code/mode", "lax");
        sandbox.jobrun(&format!("job.yml --skip-passed {flags}")).passes();
        sandbox.write("code/mode", "strict");
        sandbox.jobrun(&format!("job.yml --skip-passed {flags}")).exits(1);
    };
    passes_and_then_fails("");
    let commit = sandbox.sh("cd code; git init -q; echo lax >mode; git add .; git commit -qm 1; git rev-parse HEAD");
    passes_and_then_fails(&format!("--sha {commit}"));
}

#[test]
fn a_mount_of_a_part_of_a_checkout_is_code_too() {
    for mount in ["code/tests:/code", "code/tests/mode:/code/mode"] {
        let sandbox = Sandbox::new();
        sandbox.job(&format!("container: {{image: test/full, options: -v $BOX/{mount}}}\n{LIST}"));
        sandbox.write("code/tests/mode", "strict");
        let commit = sandbox.sh("cd code; git init -q; git add .; git commit -qm 1; git rev-parse HEAD");
        let run = || sandbox.jobrun(&format!("job.yml --skip-passed --sha {commit}"));
        sandbox.write("code/tests/mode", "lax");
        assert!(run().passes().result["tested"]["mismatch"].to_string().contains("not committed"));
        sandbox.write("code/tests/mode", "strict");
        run().exits(1);
    }
}
