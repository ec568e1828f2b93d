//! A seeded week of mixed jobs on several machines.
//!
//! [`Load`] chooses the machine, and each machine's [`Schedule`] gives out its cards. The clock jumps from one event to the next.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{backlog::Backlog, load::Load};
use crate::cards::{
    card::{CardId, Count},
    layout::Layout,
    queue::{Contender, Hold, LeaseTerms, Place, Priority, Schedule, Ticket, TicketInfo},
};

const CARDS: u32 = 8;
const WEEK: u64 = 7 * 24 * 3600;

/// Its times are in seconds.
struct Job {
    arrival: u64,
    build: u64,
    cards: usize,
    length: u64,
    timeout: u64,
}

/// Each builds for 1 to 20 minutes, and then holds its cards for 2 to 60. Its timeout is 1.5 to 4 times that.
///
/// Together they want the share `load` of the card time. Three in four come in the busier half of each day.
fn jobs(seed: u64, machines: usize, load: f64, seconds: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut jobs = Vec::new();
    let mut work = 0;
    while (work as f64) < load * (machines as u64 * u64::from(CARDS) * seconds) as f64 {
        let cards = random.choice([1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8]).unwrap();
        let length = (120.0 * 30f64.powf(random.f64())) as u64;
        let half_day = 2 * random.u64(..seconds / (24 * 3600)) + u64::from(random.f64() < 0.75);
        jobs.push(Job {
            arrival: half_day * 12 * 3600 + random.u64(..12 * 3600),
            build: (60.0 * 20f64.powf(random.f64())) as u64,
            timeout: (length as f64 * (1.5 + 2.5 * random.f64())) as u64,
            cards,
            length,
        });
        work += cards as u64 * length;
    }
    jobs
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Choice {
    First,
    Random,
    Pool,
    /// No real job can do this: it builds nowhere, and then gets its cards on whichever machine has them first.
    OneQueue,
}

/// Jobs are known by their index.
#[derive(Clone, Default)]
struct Machine {
    building: Vec<usize>,
    waiting: Vec<usize>,
    holding: Vec<(usize, Hold)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    End,
    Built,
    Arrive,
}

struct Fleet<'a> {
    jobs: &'a [Job],
    choice: Choice,
    machines: Vec<Machine>,
    /// Each with its second, its job and its machine.
    agenda: BTreeSet<(u64, Step, usize, usize)>,
    random: fastrand::Rng,
    seconds_waited: u64,
}

fn moment(second: u64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second as i64).unwrap()
}

impl Fleet<'_> {
    fn info(&self, job: usize) -> TicketInfo {
        TicketInfo {
            run: job.to_string(),
            pool: (0..CARDS).collect(),
            demand: Count::Exactly(self.jobs[job].cards).into(),
            timeout_seconds: Some(self.jobs[job].timeout),
            ..TicketInfo::default()
        }
    }

    fn load(&self, machine: &Machine, job: usize, now: u64) -> Load {
        let ticket = |job: usize, place| Ticket { place, info: self.info(job) };
        let number = Priority::Normal.number_at(moment(now));
        let waiting = machine.waiting.iter().map(|job| ticket(*job, Place::Waiting(number)));
        let holding = machine.holding.iter().map(|(job, hold)| ticket(*job, Place::Holding(hold.clone())));
        let backlog = Backlog {
            tickets: waiting.chain(holding).collect(),
            announced: machine.building.iter().map(|job| self.info(*job)).collect(),
            runs: machine.building.len() + machine.waiting.len() + machine.holding.len(),
            next_number: 0,
            now: moment(now),
        };
        let terms = LeaseTerms { demand: self.info(job).demand, ..LeaseTerms::default() };
        Load::new(&terms, &Vec::from_iter(0..CARDS), &backlog, 1)
    }

    fn choose(&mut self, job: usize, now: u64) -> usize {
        match self.choice {
            Choice::First | Choice::OneQueue => 0,
            Choice::Random => self.random.usize(..self.machines.len()),
            Choice::Pool => {
                let loads = self.machines.iter().map(|machine| self.load(machine, job, now));
                loads.enumerate().min_by(|a, b| a.1.compare(&b.1)).unwrap().0
            }
        }
    }

    /// Gives the cards of the machine `at` to those who wait at the machine `queue`.
    fn serve(&mut self, queue: usize, at: usize, now: u64) {
        let layout = Layout::default();
        let holds = self.machines[at].holding.iter().map(|(_, hold)| hold);
        let taken = Vec::from_iter(holds.flat_map(|hold| hold.cards.iter().map(|id| (*id, hold.until))));
        let free: Vec<CardId> = (0..CARDS).filter(|id| taken.iter().all(|(held, _)| held != id)).collect();
        let mut schedule = Schedule::new(&layout, moment(now), free, taken);
        for job in std::mem::take(&mut self.machines[queue].waiting) {
            let Job { arrival, build, cards, length, timeout } = self.jobs[job];
            let waiter = Contender {
                pool: (0..CARDS).collect(),
                demand: Count::Exactly(cards).into(),
                longest_hold: Some(Duration::from_secs(timeout)),
                holds_cards: false,
            };
            let Some(cards) = schedule.serve(&waiter) else {
                self.machines[queue].waiting.push(job);
                continue;
            };
            self.seconds_waited += now - arrival - build;
            self.machines[at].holding.push((job, Hold::new(cards, Some(moment(now + timeout)))));
            self.agenda.insert((now + length, Step::End, job, at));
        }
    }

    /// The fullest machine is asked first, which keeps whole ones for wide jobs.
    fn serve_everywhere(&mut self, now: u64) {
        let held = |machine: &Machine| machine.holding.iter().map(|(_, hold)| hold.cards.len()).sum::<usize>();
        let mut order = Vec::from_iter(0..self.machines.len());
        order.sort_by_key(|at| std::cmp::Reverse(held(&self.machines[*at])));
        order.into_iter().for_each(|at| self.serve(0, at, now));
    }

    fn take_step(&mut self, now: u64, step: &Step, job: usize, at: usize) {
        match step {
            Step::Arrive => {
                let at = self.choose(job, now);
                self.machines[at].building.push(job);
                self.agenda.insert((now + self.jobs[job].build, Step::Built, job, at));
                return;
            }
            Step::Built => {
                self.machines[at].building.retain(|other| *other != job);
                self.machines[at].waiting.push(job);
            }
            Step::End => self.machines[at].holding.retain(|(other, _)| *other != job),
        }
        if self.choice == Choice::OneQueue { self.serve_everywhere(now) } else { self.serve(at, at, now) }
    }
}

/// In minutes, from the end of a job's build until it has its cards.
fn mean_wait(jobs: &[Job], machines: usize, choice: Choice) -> f64 {
    let mut fleet = Fleet {
        jobs,
        choice,
        machines: vec![Machine::default(); machines],
        agenda: jobs.iter().enumerate().map(|(index, job)| (job.arrival, Step::Arrive, index, 0)).collect(),
        random: fastrand::Rng::with_seed(1),
        seconds_waited: 0,
    };
    while let Some((now, step, job, at)) = fleet.agenda.pop_first() {
        fleet.take_step(now, &step, job, at);
    }
    assert!(fleet.machines.iter().all(|machine| machine.waiting.is_empty()), "a job has never got its cards");
    fleet.seconds_waited as f64 / 60.0 / jobs.len() as f64
}

#[test]
fn a_pool_waits_less_than_a_random_choice_and_more_than_one_queue_for_all() {
    let jobs = jobs(1, 4, 0.5, 2 * 24 * 3600);
    let [random, pool, ideal] =
        [Choice::Random, Choice::Pool, Choice::OneQueue].map(|choice| mean_wait(&jobs, 4, choice));
    assert!(ideal < pool && pool < 0.8 * random, "{ideal} {pool} {random}");
}

#[test]
#[ignore = "a benchmark"]
fn bench_a_week_on_several_machines() {
    for (machines, load) in [4, 16].into_iter().flat_map(|machines| [0.2, 0.4, 0.6].map(|load| (machines, load))) {
        let jobs = jobs(1, machines, load, WEEK);
        let waits = [Choice::First, Choice::Random, Choice::Pool, Choice::OneQueue]
            .map(|choice| format!("{choice:?} {:.1}", mean_wait(&jobs, machines, choice)));
        let percent = 100.0 * load;
        println!(
            "\nA week of {} jobs on {machines} machines at {percent:.0}% load; mean wait in minutes: {}",
            jobs.len(),
            waits.join(", ")
        );
    }
}
