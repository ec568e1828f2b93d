//! A seeded day of mixed jobs on the real queue, with a fake ledger and paused time.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::{fake::FakeBoard, tests::Asker};
use crate::cards::card::Count;

const CARDS: usize = 16;
/// How much card time the jobs want, as a share of what the machine has.
const LOAD: f64 = 0.85;

/// Its times are in seconds.
struct Job {
    arrival: u64,
    cards: usize,
    length: u64,
    timeout: u64,
}

/// Most jobs are small. Each takes 2 to 60 minutes, and declares a timeout of 1.5 to 4 times that.
fn jobs(seed: u64, seconds: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut jobs = Vec::new();
    let mut work = 0;
    while (work as f64) < LOAD * (CARDS as u64 * seconds) as f64 {
        let cards = random.choice([1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8, 8, 16]).unwrap();
        let length = (120.0 * 30f64.powf(random.f64())) as u64;
        let timeout = (length as f64 * (1.5 + 2.5 * random.f64())) as u64;
        jobs.push(Job { arrival: random.u64(..seconds), cards, length, timeout });
        work += cards as u64 * length;
    }
    jobs
}

struct Figures {
    /// The share of card time that was held, until the last job has ended.
    usage: f64,
    /// In minutes, the shortest first.
    waits: Vec<f64>,
}

impl Figures {
    fn mean_wait(&self) -> f64 {
        self.waits.iter().sum::<f64>() / self.waits.len() as f64
    }
}

/// If no job tells its timeout, the queue is first come, first served.
async fn simulate(jobs: &[Job], tell_timeouts: bool) -> Figures {
    let board = FakeBoard::new(CARDS as u32, 0);
    let began = Instant::now();
    let run = async |(index, job): (usize, &Job)| {
        sleep(Duration::from_secs(job.arrival)).await;
        let timeout = tell_timeouts.then_some(Duration::from_secs(job.timeout));
        let ticket = Asker { run: index.to_string(), timeout, blocks: &[2], ..Asker::of(Count::Exactly(job.cards)) }
            .acquire(&board)
            .await
            .unwrap();
        let waited = began.elapsed().as_secs_f64() - job.arrival as f64;
        sleep(Duration::from_secs(job.length)).await;
        ticket.close().await;
        waited / 60.0
    };
    let mut waits = join_all(jobs.iter().enumerate().map(run)).await;
    waits.sort_by(f64::total_cmp);
    let work: u64 = jobs.iter().map(|job| job.cards as u64 * job.length).sum();
    Figures { usage: work as f64 / (CARDS as f64 * began.elapsed().as_secs_f64()), waits }
}

#[tokio::test(start_paused = true)]
#[ignore = "a benchmark"]
async fn bench_a_day_of_mixed_jobs() {
    let jobs = jobs(1, 24 * 3600);
    for (policy, tell_timeouts) in [("first come, first served", false), ("with backfill", true)] {
        let figures = simulate(&jobs, tell_timeouts).await;
        let wait = |share: f64| figures.waits[((figures.waits.len() - 1) as f64 * share) as usize];
        println!(
            "\nA day of {} jobs, {policy}: {:.1}% of card time used; waits in minutes: mean {:.0}, median {:.0}, longest {:.0}",
            jobs.len(),
            100.0 * figures.usage,
            figures.mean_wait(),
            wait(0.5),
            wait(1.0),
        );
    }
}
