//! `jobrun wrap`: a stream of unchanged workflows on stand-in cards, and what the socket costs.

use std::{process::Command, sync::Mutex, time::Instant};

use serde_json::json;

use super::{medians, report, suite, timed};
use crate::support::*;

/// It prepares, runs its container, and then uploads.
#[derive(Clone)]
struct Workflow {
    cards: usize,
    inside: f64,
    outside: f64,
}

impl Workflow {
    /// `share` of its time is outside its container.
    fn new(cards: usize, inside: f64, share: f64) -> Self {
        Self { cards, inside, outside: inside * share / (1.0 - share) }
    }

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

/// The suite's tests `rounds` times over, shuffled. Each is one workflow, and `share` of its time is outside its container.
fn mixed_stream(share: f64, rounds: usize) -> Vec<Workflow> {
    let workflow = |test: &serde_json::Value| {
        Workflow::new(test["chips"].as_u64().unwrap() as usize, test["seconds"].as_f64().unwrap(), share)
    };
    let tests = suite::tests();
    let mut stream = Vec::from_iter((0..rounds).flat_map(|_| &tests).map(workflow));
    fastrand::Rng::with_seed(1).shuffle(&mut stream);
    stream
}

/// Agents that each have cards of their own.
struct Split {
    sizes: Vec<usize>,
    /// Whether an agent also takes workflows that need fewer cards than it has.
    takes_smaller: bool,
}

impl Split {
    fn accepts(&self, agent: usize, workflow: &Workflow) -> bool {
        self.sizes[agent] == workflow.cards || self.takes_smaller && self.sizes[agent] > workflow.cards
    }

    /// When the stream would end.
    fn predict(&self, stream: &[Workflow]) -> f64 {
        let mut free_at = vec![0.0_f64; self.sizes.len()];
        for workflow in stream {
            let fitting = (0..free_at.len()).filter(|agent| self.accepts(*agent, workflow));
            let Some(agent) = fitting.min_by(|a, b| free_at[*a].total_cmp(&free_at[*b])) else { return f64::INFINITY };
            free_at[agent] += workflow.inside + workflow.outside;
        }
        free_at.into_iter().fold(0.0, f64::max)
    }

    fn best(stream: &[Workflow], cards: usize) -> Self {
        let mut splits = Vec::new();
        for eights in 0..=cards / 8 {
            for fours in 0..=(cards - 8 * eights) / 4 {
                let sizes = [vec![8; eights], vec![4; fours], vec![2; (cards - 8 * eights - 4 * fours) / 2]].concat();
                splits.extend([false, true].map(|takes_smaller| Self { sizes: sizes.clone(), takes_smaller }));
            }
        }
        splits.into_iter().min_by(|a, b| a.predict(stream).total_cmp(&b.predict(stream))).unwrap()
    }
}

/// Stand-in cards in pairs, and the workflows that wait at GitHub.
struct Machine {
    sandbox: Sandbox,
    nodes: String,
    stream: Vec<Workflow>,
}

impl Machine {
    fn new(cards: usize, stream: Vec<Workflow>) -> Self {
        let sandbox = Sandbox::new();
        let nodes = device_nodes(&format!("card{{0..{}}}", cards - 1));
        let kind = json!({"node": format!("{nodes}/card{{id}}"), "blocks": [2]});
        sandbox.config(&json!({"device_kinds": {format!("kind{}", fastrand::u32(..)): kind}}).to_string());
        Self { sandbox, nodes, stream }
    }

    /// Each agent runs `start`, takes the first waiting workflow that it `accepts`, and runs its `command` with its script.
    /// Gives the seconds until all have ended.
    fn run(
        &self,
        first_cards: &[usize],
        start: impl Fn() -> Command,
        accepts: impl Fn(usize, &Workflow) -> bool + Sync,
        command: impl Fn(usize) -> Command,
    ) -> f64 {
        let for_each_agent = |(index, workflow): (usize, &Workflow)| {
            let with_script = |first_card: &usize| {
                let mut command = command(index);
                command.arg(workflow.script(&self.nodes, *first_card));
                command
            };
            (workflow.clone(), Vec::from_iter(first_cards.iter().map(with_script)))
        };
        let waiting = Mutex::new(Vec::from_iter(self.stream.iter().enumerate().map(for_each_agent)));
        let next = |agent: usize| {
            let mut waiting = waiting.lock().unwrap();
            let index = waiting.iter().position(|(workflow, _)| accepts(agent, workflow))?;
            Some(waiting.remove(index).1.swap_remove(agent))
        };
        let began = Instant::now();
        std::thread::scope(|scope| {
            for agent in 0..first_cards.len() {
                let mut start = start();
                let after_start = move || {
                    stdout_of(&mut start);
                    next(agent)
                };
                scope.spawn(|| std::iter::from_fn(after_start).for_each(|mut command| _ = stdout_of(&mut command)));
            }
        });
        assert!(waiting.into_inner().unwrap().is_empty());
        began.elapsed().as_secs_f64()
    }

    fn run_split(&self, split: &Split) -> f64 {
        let first_cards = Vec::from_iter((0..split.sizes.len()).map(|agent| split.sizes[..agent].iter().sum()));
        let program = |name: &str, line| self.sandbox.program(name.as_ref(), line);
        self.run(
            &first_cards,
            || program("true", ""),
            |agent, workflow| split.accepts(agent, workflow),
            |_| program("sh", "-ec"),
        )
    }

    /// With `one_job`, an agent is started anew for each job. Also gives the seconds that each workflow has waited for cards.
    fn run_wrapped(&self, agents: usize, one_job: bool) -> (f64, Vec<f64>) {
        let sandbox = &self.sandbox;
        let start =
            || if one_job { sandbox.command("wrap --agent -- true") } else { sandbox.program("true".as_ref(), "") };
        let command = |index| sandbox.command(&format!("wrap --result result{index}.json -- sh -ec"));
        let seconds = self.run(&vec![0; agents], start, |_, _| true, command);
        let result = |index| sandbox.read(&format!("result{index}.json")).parse::<serde_json::Value>().unwrap();
        (seconds, (0..self.stream.len()).map(|index| result(index)["device_wait_seconds"].as_f64().unwrap()).collect())
    }
}

/// Each set-up is a number of agents, and whether each takes one job for each start.
fn compare_with_best_split(what: &str, cards: usize, stream: Vec<Workflow>, set_ups: &[(usize, bool)]) {
    let split = Split::best(&stream, cards);
    let machine = Machine::new(cards, stream);
    let fixed = machine.run_split(&split);
    report(what, format!("{fixed:.0} s on agents with {:?} cards", split.sizes));
    for (agents, one_job) in set_ups {
        let (seconds, waits) = machine.run_wrapped(*agents, *one_job);
        let lengths = Vec::from_iter(machine.stream.iter().map(|workflow| workflow.inside + workflow.outside));
        let longest = lengths.iter().copied().fold(0.0, f64::max);
        let over = |limit: &dyn Fn(f64) -> f64| {
            100 * lengths.iter().zip(&waits).filter(|(length, wait)| **length + **wait > limit(**length)).count()
                / waits.len()
        };
        report(
            &format!("  {agents} wrapped agents{}", if *one_job { ", one job for each start" } else { "" }),
            format!(
                "{:.2}x as soon ({seconds:.0} s); waits are {:.2} of the jobs' own time; {}% take twice their time, {}% twice the longest's",
                fixed / seconds,
                waits.iter().sum::<f64>() / lengths.iter().sum::<f64>(),
                over(&|length| 2.0 * length),
                over(&|_| 2.0 * longest),
            ),
        );
    }
}

#[test]
#[ignore = "a benchmark"]
fn a_stream_of_the_a3_mix() {
    let set_ups = [(2, true), (3, true), (4, true), (8, true), (8, false)];
    compare_with_best_split("The A3 mix on 8 cards, 5% outside containers", 8, mixed_stream(0.05, 1), &set_ups);
}

#[test]
#[ignore = "a benchmark"]
fn a_stream_of_equal_jobs() {
    let stream = vec![Workflow::new(2, 9.5, 0.05); 32];
    compare_with_best_split(
        "Equal jobs of 2 cards on 8 cards, 5% outside containers",
        8,
        stream,
        &[(4, true), (5, true)],
    );
}

#[test]
#[ignore = "a benchmark"]
fn jobs_of_the_a3_mix_that_build_their_image_first() {
    compare_with_best_split("The A3 mix on 16 cards, half outside containers", 16, mixed_stream(0.5, 2), &[(16, true)]);
}

#[test]
#[ignore = "a benchmark"]
fn equal_jobs_that_build_their_image_first() {
    let stream = vec![Workflow::new(4, 5.0, 0.5); 48];
    compare_with_best_split("Equal jobs of 4 cards on 16 cards, half outside containers", 16, stream, &[(16, true)]);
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
