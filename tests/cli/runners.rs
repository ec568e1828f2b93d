//! Mistakes in which runners and cards a job asks for.

use serde_json::json;

use crate::support::*;

const CONFIG: &str = "runners:
  a: {docker: 'unix:///a', pool: gpus, labels: [h100, ib]}
  b: {docker: 'unix:///b', pool: gpus, labels: l40}";

#[test]
fn runs_on_is_refused_if_no_runner_has_its_labels_unless_a_runner_is_named() {
    let sandbox = Sandbox::without_engine();
    sandbox
        .config(CONFIG)
        .job("params: {card: {default: l40}}\nruns_on: [ib, '${{ params.card }}']\nphases: [{run: x}]");
    for flags in ["", "--runner gpus", "--dry-run"] {
        let ran = sandbox.jobrun(&format!("job.yml {flags}"));
        assert_eq!(ran.code, Some(2), "{ran}");
        assert!(ran.stderr.contains("no runner has all the labels `ib`, `l40`"), "{ran}");
        assert!(ran.stderr.contains("a has h100, ib; b has l40"), "{ran}");
    }
    let runners = |flags: &str| sandbox.jobrun(&format!("job.yml --dry-run --json {flags}")).json()["runners"].clone();
    assert_eq!([runners("-p card=H100"), runners("--runner b")], [json!(["a"]), json!(["b"])]);
    // The job file is right, whichever machine checks it.
    sandbox.jobrun("check job.yml").exits(0);
}

#[test]
fn wrong_pools_and_counts_are_named() {
    let sandbox = Sandbox::without_engine();
    for (config, job, error) in [
        ("runners: {a: {docker: '', pool: b}, b: {docker: ''}}", "", "a runner has this name"),
        ("runners: {a: {host: true, pool: p}}", "", "`pool`"),
        ("", "devices: {kind: cuda, count: 2, min: 3}", "`min` is 3, and `count` is only 2"),
        ("", "devices: {kind: cuda, min: 2}", "`min` is 2, and `count` is only 1"),
        ("", "devices: {kind: cuda, count: 2, min: 0}", "`0`"),
        ("", "runs_on: ${{ host.arch }}", "`host.arch` is not known yet"),
    ] {
        let ran = sandbox.config(config).job(&format!("{job}\nphases: [{{run: x}}]")).jobrun("job.yml");
        assert!(ran.code == Some(2) && ran.stderr.contains(error), "{ran}");
    }
}
