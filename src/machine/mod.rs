//! A machine's cards, its queue for them, and leases.

mod cdi;
pub mod drains;
mod engine_ledger;
mod ticket_events;

pub use cdi::CdiSpec;
pub use engine_ledger::{CLAIM_LABEL, TicketLedger};
