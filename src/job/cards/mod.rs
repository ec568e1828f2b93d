//! The cards of an attempt: when they are taken and given back, and whether they are healthy.

mod health;
mod session;

pub use session::CardSession;
