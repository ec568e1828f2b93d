//! What a job asks GitHub, and tells it.

pub mod claims;
pub mod facts;
mod skip;
mod status;

pub use skip::consult_github;
pub use status::StatusPoster;
