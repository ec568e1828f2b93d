//! The phases of a job, and the scripts that they run.

mod affected;
mod env;
mod hang;
mod interactive;
mod launch;
mod lease_planner;
mod ports;
mod script;
mod script_runner;
mod sequence;
mod shard;

pub use env::PhaseEnv;
pub use launch::Launch;
pub use ports::Ports;
pub use script::{Script, ScriptEnd, ScriptItem};
pub use script_runner::ScriptRunner;
pub use sequence::PhaseRunner;
