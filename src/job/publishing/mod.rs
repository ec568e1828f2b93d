//! What a job gives to the config's `publish` place, and what it learns there. Trouble with that is only a warning.

mod publish;
mod recall;

pub use publish::publish;
pub use recall::{recall_branch, recall_pull_request};
