//! The types that all layers above share: how a run ends, its result, its events and its limits.

pub mod cancel;
pub mod changed;
pub mod clock;
pub mod event;
mod interrupts;
pub mod limits;
pub mod listener;
mod loss;
pub mod message;
pub mod outcome;
pub mod output_search;
pub mod result;
pub mod stats;
pub mod tail;

pub use interrupts::Interrupts;
pub use loss::{Loss, Trouble, silence, until_failure};
