//! `--matrix`.

use serde_json::{Value, json};

use crate::support::*;

const PARAMS: &str =
    "params: {a: {env: A, choices: [x, y]}, b: {env: B, type: int}}\nconcurrency: one-${{ host_env.HOME }}\n";

#[test]
fn every_combination_runs_on_one_download_and_queues_for_cards() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let store = Server::start(|_| Reply::new(200, "content"));
    sandbox.job(&rack.job("count: all", &format!(
        "{PARAMS}skip: [{{if: params.a == 'y' and params.b == 1}}]\nsources: {{s: {{file: '{}/f'}}}}\nartifacts: [f]
phases: [{{run: 'mkdir /rack/busy; echo \"<$A$B\"; sleep 0.2; echo \"$A$B>\"; rmdir /rack/busy; [ $A$B != x2 ] || exit 8'}}]",
        store.url
    ).replace("/rack/busy", "/rack/taken")));
    let ran = sandbox.jobrun("job.yml --matrix a=X,y --matrix b=1,2 --parallel 4 --result all.json --artifacts out");
    ran.exits(8).says("<x1\nx1>").says("<y2\ny2>").says("| a=x,b=2  failed").says("1 of 4 runs did not pass");
    let all: Value = serde_json::from_str(&sandbox.read("all.json")).unwrap();
    let runs: Value = all["runs"].as_array().unwrap().iter().map(|run| json!([run["matrix"], run["status"]])).collect();
    assert_eq!(
        runs,
        json!([["a=x,b=1", "passed"], ["a=x,b=2", "failed"], ["a=y,b=1", "skipped"], ["a=y,b=2", "passed"]])
    );
    assert_eq!(
        (&all["status"], store.requests().len(), sandbox.read("out/a=y,b=2/f")),
        (&json!("failed"), 1, "content".into())
    );
}
