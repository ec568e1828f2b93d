//! The services around a pull request: GitHub, and the CI agent that may have started jobrun.

pub mod ci_agent;
pub mod github;
