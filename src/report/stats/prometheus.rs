//! Prometheus' text format, for a node exporter's textfile collector. All values are gauges over the span of time.

use crate::model::{CardStats, RunnerStats, Stats, WaitStats};

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    fn gauge<'a>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels<'a>, f64)>) {
        self.0 += &format!("# HELP jobrun_{name} {help}\n# TYPE jobrun_{name} gauge\n");
        for (labels, value) in samples {
            let labels = Vec::from_iter(labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))));
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            self.0 += &format!("jobrun_{name}{labels} {value}\n");
        }
    }
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Prometheus has a label `job` of its own, so ours is `ci_job`.
pub fn prometheus(stats: &Stats) -> String {
    let mut metrics = Metrics::default();
    let span = (stats.until.as_millisecond() - stats.since.as_millisecond()) as f64 / 1000.0;
    metrics.gauge("span_seconds", "The time that the other values cover.", [(Vec::new(), span.round())]);
    let runs = stats.statuses.iter().map(|(status, count)| (vec![("status", status.as_str())], *count as f64));
    metrics.gauge("runs", "Runs that have started and ended.", runs);
    add_runners(&mut metrics, &stats.runners);
    add_cards(&mut metrics, &stats.cards);
    let lost = [("hangs", stats.lost.hangs), ("retries", stats.lost.retries), ("unused", stats.lost.unused)];
    metrics.gauge(
        "lost_card_seconds",
        "Card time that was lost.",
        lost.map(|(cause, seconds)| (vec![("cause", cause)], seconds)),
    );
    let held = stats.holds.iter().map(|hold| (vec![("ci_job", hold.job.as_str())], hold.held_seconds));
    metrics.gauge("job_held_card_seconds", "Card time that a job's runs held.", held);
    let unused = stats.holds.iter().map(|hold| (vec![("ci_job", hold.job.as_str())], hold.unused_seconds));
    metrics.gauge("job_unused_card_seconds", "Card time that a job's runs held without use.", unused);
    add_waits(&mut metrics, &stats.waits);

    let labels = |job, phase, name| vec![("ci_job", job), ("phase", phase), ("name", name)];
    let flaky = stats
        .flaky
        .iter()
        .map(|test| (labels(&*test.job, test.phase.as_deref().unwrap_or_default(), &*test.name), test.flakes as f64));
    metrics.gauge("test_flakes", "Flaky failures of the flakiest tests.", flaky);
    let slowest = stats.slowest.iter().map(|test| (labels(&*test.job, &*test.phase, &*test.name), test.seconds));
    metrics.gauge("item_seconds", "How long the slowest items take.", slowest);
    metrics.0
}

fn add_runners(metrics: &mut Metrics, runners: &[RunnerStats]) {
    let mut gauge = |name, help, value: fn(&RunnerStats) -> f64| {
        metrics.gauge(name, help, runners.iter().map(|one| (vec![("runner", one.runner.as_str())], value(one))));
    };
    gauge("runner_runs", "Runs that were on the runner.", |runner| runner.runs as f64);
    gauge("runner_faults", "Runs that had a fault on the runner.", |runner| runner.faults as f64);
    gauge("runner_seconds", "The time of the runner's runs, added up.", |runner| runner.seconds);
    gauge("runner_idle", "1 if the runner had no run.", |runner| runner.idle.into());
    let cards = runners.iter().filter_map(|one| Some((vec![("runner", one.runner.as_str())], one.cards? as f64)));
    metrics.gauge("runner_cards", "The cards that the runner has.", cards);
}

fn add_cards(metrics: &mut Metrics, cards: &[CardStats]) {
    let mut gauge = |name, help, value: fn(&CardStats) -> Option<f64>| {
        metrics.gauge(
            name,
            help,
            cards.iter().filter_map(|card| Some((vec![("card", card.card.as_str())], value(card)?))),
        );
    };
    gauge("card_held_ratio", "The share of the time in which a run held the card.", |card| Some(card.held_share));
    gauge("card_used_ratio", "The share of the time in which a held card was in use.", |card| card.used_share);
    gauge("card_faults", "How often a run found the card bad.", |card| Some(card.faults as f64));
    gauge("card_scripts", "Scripts that ran on the card.", |card| Some(card.scripts as f64));
    gauge("card_failures", "Scripts that failed on the card.", |card| Some(card.failures as f64));
}

fn add_waits(metrics: &mut Metrics, waits: &[WaitStats]) {
    let mut gauge = |name, help, value: fn(&WaitStats) -> f64| {
        let samples = waits.iter().map(|wait| {
            (vec![("ci_job", wait.job.as_str()), ("user", wait.user.as_deref().unwrap_or_default())], value(wait))
        });
        metrics.gauge(name, help, samples);
    };
    gauge("queued_runs", "Runs that asked for cards.", |wait| wait.runs as f64);
    gauge("wait_seconds", "The waits for cards, added up.", |wait| wait.total_seconds);
    gauge("longest_wait_seconds", "The longest wait for cards.", |wait| wait.longest_seconds);
}
