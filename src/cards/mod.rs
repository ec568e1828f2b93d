//! Accelerator cards: their kinds, how they are found, and the queue for them.

mod card;
mod drain;
mod kind;
mod layout;
pub mod placement;
mod pool;
pub mod queue;
pub mod signs;
mod smi;

pub use card::{Card, CardId, Count, count_from_zero, id_texts, ids, joined, named};
pub use drain::Drain;
pub use kind::{Driver, Kind, Kinds};
pub use layout::Layout;
pub use pool::{CardPool, HELD_CARDS_VARIABLE};
pub use smi::Detail;
#[cfg(any(test, fuzzing))]
pub use smi::TOOLS;
