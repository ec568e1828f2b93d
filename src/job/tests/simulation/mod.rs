//! A seeded simulation of a project's life on the fake runner, with an oracle that knows the truth about every test.
//!
//! | File | Does |
//! |---|---|
//! | `case.rs` | Makes a job and a history from a seed, and smaller ones from those |
//! | `job_file.rs` | Writes the job file, and acts out its tests |
//! | `world.rs` | Plays the history through real runs, records and a real history database |
//! | `oracle.rs` | Checks each claim of a run against what a whole, fresh run could have given |
//! | `publishing.rs` | Checks what a run publishes and links to, and what a rerun of a link claims |
//! | `shards.rs` | Checks what the shards of one job say together |
//! | `stops.rs` | Checks the lists that `max_failures` stops, and what later runs make of them |
//!
//! `$JOBRUN_SEEDS` chooses the seeds, as `FIRST..END`. `scripts/simulate` sets it.

mod case;
mod job_file;
mod oracle;
mod publishing;
mod shards;
mod stops;
mod world;

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use case::Case;
use world::World;

/// How often each kind of thing was seen and checked.
type Tally = BTreeMap<&'static str, u64>;

const USUAL_SEEDS: Range<u64> = 0..60;
/// A run that has not seen each of these has checked too little.
const MUST_BE_SEEN: [&str; 22] = [
    "pass",
    "failure",
    "fault",
    "reused item",
    "excused item",
    "status",
    "export",
    "flaky",
    "new",
    "card blamed",
    "divided list",
    "green shards",
    "placed by a pool",
    "left a drained runner",
    "stopped list",
    "ended item",
    "ran after it was cut off",
    "published run",
    "store was down",
    "label from the other machine",
    "rerun of a link",
    "item reused from a link",
];

#[test]
fn no_shortcut_changes_a_verdict() {
    let seeds = std::env::var("JOBRUN_SEEDS").map_or(USUAL_SEEDS, |text| {
        let (first, end) = text.split_once("..").expect("JOBRUN_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut tally = Tally::new();
    for seed in seeds.clone() {
        let case = Case::from_seed(seed);
        if let Err(why) = play(&case, &mut tally) {
            let (case, why) = shrink(case, why);
            panic!("seed {seed}: {why}\n\n{case}\nTo repeat it: scripts/simulate {seed}..{}", seed + 1);
        }
    }
    println!("seeds {seeds:?} passed: {tally:?}");
    if seeds == USUAL_SEEDS {
        assert_eq!(Vec::from_iter(MUST_BE_SEEN.into_iter().filter(|kind| !tally.contains_key(kind))), [""; 0]);
    }
}

fn play(case: &Case, tally: &mut Tally) -> Result<(), String> {
    let playing = AssertUnwindSafe(|| World::new(&case.job).play(&case.steps, tally));
    catch_unwind(playing).unwrap_or(Err("it panicked".into()))
}

/// Takes parts away for as long as it still fails.
fn shrink(mut case: Case, mut why: String) -> (Case, String) {
    let fails = |smaller: Case| play(&smaller, &mut Tally::new()).err().map(|why| (smaller, why));
    while let Some(smaller) = case.smaller_ones().into_iter().find_map(fails) {
        (case, why) = smaller;
    }
    (case, why)
}
