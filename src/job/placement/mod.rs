//! Chooses the runner for each attempt.
//!
//! | File | Does |
//! |---|---|
//! | `candidate.rs` | Asks one runner, and judges its answer |
//! | `pool.rs` | Finds the best of a pool, and announces the job there |
//! | `drain_watch.rs` | Notices when a drain has made the chosen runner useless |
//! | `placer.rs` | Goes through the pools and lone runners in their order |

mod candidate;
mod drain_watch;
mod placer;
mod pool;

pub use placer::{NoRunner, Placement, Placer};
