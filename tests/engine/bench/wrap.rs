//! `jobrun wrap`: a stream of unchanged workflows on 16 stand-in cards, and what the socket costs.

use std::{sync::Mutex, time::Instant};

use serde_json::json;

use super::{medians, report, suite, timed};
use crate::support::*;

const CARDS: usize = 16;
/// Under `jobrun wrap` an agent costs no card, so there can be as many as the machine's processors allow.
const WRAPPED_AGENTS: usize = 16;

/// It prepares, runs its container, and then uploads.
#[derive(Clone)]
struct Workflow {
    cards: usize,
    inside: f64,
    outside: f64,
}

impl Workflow {
    fn script(&self, nodes: &str, first_card: usize) -> String {
        let devices: String =
            (first_card..first_card + self.cards).map(|id| format!(" --device {nodes}/card{id}")).collect();
        let Self { inside, outside, .. } = self;
        format!(
            "sleep {}; docker run --rm{devices} test/busybox sleep {inside}; sleep {}",
            outside * 0.75,
            outside * 0.25
        )
    }
}

/// The suite's tests twice over, shuffled. Each is one workflow, and `share` of its time is outside its container.
fn mixed_stream(share: f64) -> Vec<Workflow> {
    let workflow = |test: &serde_json::Value| {
        let inside = test["seconds"].as_f64().unwrap();
        Workflow { cards: test["chips"].as_u64().unwrap() as usize, inside, outside: inside * share / (1.0 - share) }
    };
    let tests = suite::tests();
    let mut stream = Vec::from_iter(tests.iter().chain(&tests).map(workflow));
    fastrand::Rng::with_seed(1).shuffle(&mut stream);
    stream
}

/// When the stream would end on agents with these numbers of cards. A job goes only to an agent of its own size.
fn predict(stream: &[Workflow], agents: &[usize]) -> f64 {
    let mut free_at = vec![0.0_f64; agents.len()];
    for workflow in stream {
        let fitting = (0..agents.len()).filter(|agent| agents[*agent] == workflow.cards);
        let Some(agent) = fitting.min_by(|a, b| free_at[*a].total_cmp(&free_at[*b])) else { return f64::INFINITY };
        free_at[agent] += workflow.inside + workflow.outside;
    }
    free_at.into_iter().fold(0.0, f64::max)
}

fn best_split(stream: &[Workflow]) -> Vec<usize> {
    let mut splits = Vec::new();
    for eights in 0..=CARDS / 8 {
        for fours in 0..=(CARDS - 8 * eights) / 4 {
            splits.push([vec![8; eights], vec![4; fours], vec![2; (CARDS - 8 * eights - 4 * fours) / 2]].concat());
        }
    }
    splits.into_iter().min_by(|a, b| predict(stream, a).total_cmp(&predict(stream, b))).unwrap()
}

/// Each agent takes the first waiting workflow that it `accepts`, and runs its `command`. Gives the seconds until all have ended.
fn run_stream(
    stream: &[Workflow],
    agents: usize,
    accepts: impl Fn(usize, &Workflow) -> bool + Sync,
    command: impl Fn(usize, &Workflow) -> std::process::Command,
) -> f64 {
    let commands = |workflow: &Workflow| Vec::from_iter((0..agents).map(|agent| command(agent, workflow)));
    let waiting = Mutex::new(Vec::from_iter(stream.iter().map(|workflow| (workflow, commands(workflow)))));
    let next = |agent: usize| {
        let mut waiting = waiting.lock().unwrap();
        let index = waiting.iter().position(|(workflow, _)| accepts(agent, workflow))?;
        Some(waiting.remove(index).1.swap_remove(agent))
    };
    let began = Instant::now();
    std::thread::scope(|scope| {
        for agent in 0..agents {
            scope.spawn(move || std::iter::from_fn(|| next(agent)).for_each(|mut command| _ = stdout_of(&mut command)));
        }
    });
    assert!(waiting.into_inner().unwrap().is_empty());
    began.elapsed().as_secs_f64()
}

fn compare_with_best_split(what: &str, stream: &[Workflow]) {
    let sandbox = Sandbox::new();
    let nodes = device_nodes("card{0..15}");
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox
        .config(&json!({"device_kinds": {&kind: {"node": format!("{nodes}/card{{id}}"), "blocks": [2]}}}).to_string());
    let with_script = |mut command: std::process::Command, script: String| {
        command.arg(script);
        command
    };
    let split = best_split(stream);
    let fixed = run_stream(
        stream,
        split.len(),
        |agent, workflow| split[agent] == workflow.cards,
        |agent, workflow| {
            with_script(sandbox.program("sh".as_ref(), "-ec"), workflow.script(&nodes, split[..agent].iter().sum()))
        },
    );
    let wrapped = run_stream(
        stream,
        WRAPPED_AGENTS,
        |_, _| true,
        |_, workflow| with_script(sandbox.command("wrap -- sh -ec"), workflow.script(&nodes, 0)),
    );
    report(
        what,
        format!("{:.2}x as soon ({wrapped:.0} s; {fixed:.0} s on agents with {split:?} cards)", fixed / wrapped),
    );
}

#[test]
#[ignore = "a benchmark"]
fn a_stream_of_the_a3_mix() {
    compare_with_best_split("The A3 mix, half the time outside containers", &mixed_stream(0.5));
}

#[test]
#[ignore = "a benchmark"]
fn a_stream_of_equal_jobs() {
    let stream = vec![Workflow { cards: 4, inside: 5.0, outside: 5.0 }; 48];
    compare_with_best_split("Equal jobs of 4 cards, half the time outside containers", &stream);
}

#[test]
#[ignore = "a benchmark"]
fn the_socket() {
    let sandbox = Sandbox::new();
    let mut wrapped = sandbox.wrap("", "echo $DOCKER_HOST >socket; echo ready; sleep 3600");
    wrapped.wait_for("ready");
    let through = format!("DOCKER_HOST={}", sandbox.read("socket").trim());
    let run = "docker run --rm test/busybox true";
    let [direct, proxied, whole] = medians(31, |_| {
        [run.to_owned(), format!("{through} {run}"), format!("{} wrap -- {run}", binary())]
            .map(|script| timed(&sandbox, &script))
    });
    let more = |seconds: f64| format!("{:.0} ms more than {:.0} ms", (seconds - direct) * 1e3, direct * 1e3);
    report("A docker run through the socket", more(proxied));
    report("The same, with the start and the end of jobrun wrap", more(whole));

    sandbox.sh("head -c 1G /dev/urandom >big");
    let container = docker("run -d test/busybox sleep 3600");
    for (what, copy) in [
        ("into", format!("docker cp big {container}:/big")),
        ("out of", format!("docker cp {container}:/big - >/dev/null")),
    ] {
        let [direct, proxied] =
            medians(5, |_| [copy.clone(), format!("{through} {copy}")].map(|script| timed(&sandbox, &script)));
        report(
            &format!("1 GB {what} a container through the socket"),
            format!("{:.2}x as long ({proxied:.2} s, {direct:.2} s)", proxied / direct),
        );
    }
    docker(&format!("rm -f {container}"));
    report("Its peak memory", sandbox.sh(&format!("grep VmHWM /proc/{}/status", wrapped.pid())));
}
