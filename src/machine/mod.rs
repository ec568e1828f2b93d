//! A machine's cards, its queue for them, and leases.

mod access;
mod announcements;
mod board_ledger;
mod cdi;
mod drains;
mod engine_ledger;
mod engine_link;
mod lease;
mod mapped;
mod tenant;
mod turns;
mod use_sampler;

pub use access::{Machine, Visit};
pub use announcements::EngineAnnouncement;
pub use cdi::CdiSpec;
pub use lease::Lease;
pub use tenant::Tenant;
pub use turns::{Turn, TurnView, Turns};
