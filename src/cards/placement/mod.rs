//! Which machine a job should go to, judged from what each machine's queue shows.
//!
//! It only gives advice. A machine's own queue still decides who gets a card, so a stale answer costs only time.

mod backlog;
mod load;
mod obstacle;
#[cfg(test)]
mod simulated_week;

pub use backlog::{Announcement, Backlog};
pub use load::Load;
pub use obstacle::{Obstacle, usable_cards};
