//! The types that all layers above share: how a run ends, its result, its events and its limits.

pub mod cancel;
pub mod changed;
pub mod clock;
pub mod event;
pub mod limits;
pub mod listener;
pub mod outcome;
pub mod output_search;
pub mod result;
pub mod stats;
pub mod tail;
pub mod waiting_processes;
