//! A machine's cards, its queue for them, and leases.

mod access;
mod board_ledger;
mod cdi;
mod drains;
mod engine_ledger;
mod engine_link;
mod lease;
mod mapped;
mod tenant;
mod ticket_events;
mod use_sampler;
mod visit;

pub use access::Machine;
pub use cdi::CdiSpec;
pub use lease::Lease;
pub use tenant::Tenant;
pub use visit::Visit;
