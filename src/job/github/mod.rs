//! What a job asks GitHub, and tells it.

pub mod facts;
mod skip;
pub mod status;

pub use skip::consult_github;
