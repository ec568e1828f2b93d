//! Runs a phase's script once for each item, several at a time and spread over the cards.

mod failure_count;
mod list;
mod one_try;
mod round;
mod state;
mod stop;
mod suspects;
mod workspace_watch;

pub use list::ItemRunner;
