//! Leases: all or nothing, in the order of arrival and priority.
//!
//! Every run that wants cards has a *ticket* in each of its machine's *ledgers*. The ticket's name says where it stands.
//!
//! 1. A run takes a waiting number, from the time and its [`Priority`].
//! 2. When the schedule gives it cards, it goes into the gate, and looks whether it is alone there.
//! 3. It takes the name of a holder, which claims its cards.
//! 4. It looks once more, and goes back to waiting if another holder has claimed any of them.
//!
//! Of two runs that claim one card, at least one sees the other in the last step. So runs may disagree about the
//! schedule, and may be suspended at any moment. A run that cannot read a ledger takes no card.

#[cfg(test)]
pub mod fake;
mod holder;
mod knowledge;
mod ledger;
mod request;
mod schedule;
#[cfg(test)]
mod simulated_day;
#[cfg(test)]
mod simulation;
mod terms;
#[cfg(test)]
mod tests;
mod ticket;
mod view;
mod waiter;

pub use holder::HeldTicket;
pub use ledger::{JointTicket, Ledger, OwnTicket};
pub use request::LeaseRequest;
#[cfg(test)]
pub use schedule::{Contender, Schedule};
pub use terms::LeaseTerms;
pub use ticket::{Demand, Hold, Place, Priority, Ticket, TicketInfo, WAITER_LIFE};
