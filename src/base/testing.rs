//! What the unit tests of all layers share.

use proptest::test_runner::{Config, RngSeed};

/// For a property that tries the same `cases` inputs on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
