//! Moving to the next runner.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use crate::support::*;

fn attempts(ran: &Ran) -> Vec<String> {
    let brief =
        |attempt: &Value| ["runner", "status", "fault"].map(|field| attempt[field].as_str().unwrap_or("-")).join(" ");
    ran.result["attempts"].as_array().unwrap().iter().map(brief).collect()
}

/// Phases find the runner's name in `$WHERE`.
fn two_runners(sandbox: &Sandbox, first: &str, more: Value) {
    let runners = json!({
        "first": {"docker": first, "options": "-e WHERE=first"},
        "second": {"docker": Engine::shared().address(), "options": "-e WHERE=second"},
    });
    let mut config = more;
    config["runners"] = runners;
    sandbox.config(&config.to_string());
}

#[test]
fn an_engine_killed_at_any_stage_ends_in_a_pass_on_the_next_with_one_download() {
    let sandbox = Sandbox::new();
    let first = Engine::private(&sandbox);
    sandbox.sh("mkdir src; echo pristine >src/f; tar -C src -cf src.tar f");
    let archive = std::fs::read(sandbox.path("src.tar")).unwrap();
    let store = Server::start(move |_| Reply::new(200, &*archive));
    // Only the second engine has this image, and its registry never answers.
    let registry = Server::start(|_| Reply::new(200, "..").stall_at(1));
    let unpulled = format!("{}/image", &registry.url["http://".len()..]);
    docker(&format!("tag test/busybox {unpulled}"));
    two_runners(&sandbox, &first.address(), json!({}));
    let seconds = unique_seconds();
    for (stage, (image, on_first)) in
        [(&*unpulled, "true"), ("test/busybox", &format!("sleep {seconds}")), ("test/busybox", "truncate -s 20G big")]
            .into_iter()
            .enumerate()
    {
        let mut started = sandbox
            .job(&format!(
                "container: '{image}'\nsources: {{s: {{archive: '{}'}}}}\nartifacts: [f, big]\nphases:
  - run: echo $WHERE >>f; [ $WHERE = second ] || {{ {on_first}; }}",
                store.url
            ))
            .start("job.yml");
        started.wait_for("unpacked");
        eventually("the stage", || match stage {
            0 => started.output().contains("image: pulling"),
            1 => sleepers(&seconds) > 0,
            _ => sandbox.record(&started.run_id().unwrap()).join("artifacts").exists(),
        });
        first.kill();
        let ran = started.finish();
        assert_eq!(
            attempts(ran.passes().says("falling back to second")),
            ["first fault engine", "second passed -"],
            "{ran}"
        );
        assert_eq!(std::fs::read_to_string(ran.record.join("artifacts/f")).unwrap(), "pristine\nsecond\n");
        assert_eq!((store.requests().len(), sleepers(&seconds)), (stage + 1, 0));
        first.up();
        sandbox.jobrun("gc").exits(0);
        assert_eq!(first.docker("ps -aq") + &first.docker("volume ls -q"), "");
    }
}

#[test]
fn a_hung_engine_is_left_and_its_job_ends_when_it_wakes() {
    let sandbox = Sandbox::new();
    let seconds = unique_seconds();
    let first = Engine::private(&sandbox);
    two_runners(&sandbox, &first.address(), json!({"limits": {"idle": "5s"}}));
    let started = sandbox
        .job(&format!("container: test/busybox\nphases: [{{run: '[ $WHERE = second ] || sleep {seconds}'}}]"))
        .start("job.yml");
    eventually("the phase", || sleepers(&seconds) == 1);
    first.signal(SIGSTOP);
    started.finish().passes().says("no answer for 5s");
    first.signal(SIGCONT);
    eventually("the job's end", || sleepers(&seconds) == 0);
}

#[test]
fn only_what_another_runner_could_cure_moves_on() {
    let sandbox = Sandbox::new();
    two_runners(&sandbox, &Engine::shared().address(), json!({}));
    let phase = |keys: &str| {
        format!("artifacts: ['*']\nphases: [{{{keys} run: 'touch $WHERE; [ $WHERE = second ] || exit 8'}}]")
    };
    assert_eq!(attempts(sandbox.run(&phase("")).exits(8)), ["first failed -"]);
    let ran = sandbox.jobrun("job.yml --fallback-on failure --artifacts out");
    assert_eq!(attempts(ran.passes()), ["first failed -", "second passed -"]);
    assert_eq!(json!([ran.statuses(), ran.result["attempts"][0]["phases"][0]["exit_code"]]), json!([["passed"], 8]));
    assert_eq!((sandbox.sh("ls out"), ran.record.join("artifacts-1/first").exists()), ("second".into(), true));
    assert_eq!(attempts(sandbox.run(&phase("fault_on: 8,")).passes()), ["first fault phase", "second passed -"]);
    assert_eq!(
        attempts(&sandbox.run(&format!("sources: {{s: {{path: absent}}}}\n{}", phase("")))),
        ["first fault source"]
    );
    let mut started = sandbox.job("phases: [{run: echo ready; sleep 600}]").start("job.yml --fallback-on failure");
    started.wait_for("ready\n").signal(SIGTERM);
    assert_eq!(attempts(&started.finish()), ["first cancelled -"]);
}

#[test]
fn a_runner_without_the_cards_is_not_asked() {
    let sandbox = Sandbox::new();
    sandbox.config(
        "runners: {a: {docker: 'unix:///nowhere', devices: {corex: [0]}}, b: {host: true, devices: {cuda: [3]}}}",
    );
    let job = |count| {
        format!("devices: {{kind: cuda, count: {count}}}\nphases: [{{run: 'echo \"<$CUDA_VISIBLE_DEVICES>\"'}}]")
    };
    assert_eq!(attempts(sandbox.run(&job(1)).passes().says("<3>").says("the runner a lists 0")), ["b passed -"]);
    sandbox.run(&job(2)).faults("device", "the runner b lists 1");
}
