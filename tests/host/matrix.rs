//! `--matrix`.

use crate::support::*;

const PARAMS: &str =
    "params: {a: {env: A, choices: [x, y]}, b: {env: B, type: int}}\nconcurrency: one-${{ host_env.HOME }}\n";

#[test]
fn a_bad_value_starts_nothing_and_a_signal_ends_all() {
    let sandbox = Sandbox::on_host();
    sandbox.job(&format!("{PARAMS}phases: [{{run: 'echo ready $A; sleep 600'}}]"));
    sandbox.jobrun("job.yml --matrix a=x,z -p b=1").is_refused("`z` is not one of: x, y");
    sandbox.jobrun("job.yml --matrix c=1").is_refused("no parameter named `c`");
    assert_eq!(sandbox.jobrun("job.yml --matrix a=x,y -p b=1 --dry-run --json").json()[1]["params"]["a"], "y");
    let mut started = sandbox.start("job.yml --matrix a=x,y -p b=1");
    started.wait_for("ready x").signal(nix::sys::signal::SIGINT);
    started.finish().exits(130).never_says("ready y");
    let mut started = sandbox.start("job.yml --matrix a=x,y -p b=1");
    started.wait_for("ready x");
    sandbox.jobrun("cancel last").exits(0);
    started.finish().exits(130).never_says("ready y");
}

#[test]
fn a_wide_matrix_passes_under_a_low_limit_on_open_files() {
    let sandbox = Sandbox::on_host();
    sandbox.through("prlimit --nofile=128:");
    let values = Vec::from_iter((1..=32).map(|value| value.to_string())).join(",");
    sandbox.job("params: {a: {}}\nphases: [{run: sleep 0.2}]");
    sandbox.jobrun(&format!("job.yml --matrix a={values} --parallel 16")).exits(0).never_says("fault");
}

#[test]
fn a_matrix_that_is_killed_leaves_the_workflow_no_verdict() {
    let sandbox = Sandbox::on_host();
    sandbox.env("GITHUB_ACTIONS", true).env("GITHUB_OUTPUT", sandbox.write("outputs", "").display());
    let mut started = sandbox
        .job(&format!("{PARAMS}phases: [{{run: '[ $A = x ] || {{ echo ready; sleep 600; }}'}}]"))
        .start("job.yml --matrix a=x,y -p b=1");
    started.wait_for("ready\n");
    assert_eq!(sandbox.read("outputs"), "");
    started.signal(nix::sys::signal::SIGTERM);
    started.finish().exits(130);
    assert!(sandbox.read("outputs").contains("status=cancelled"));
}
