//! From a job, flags and facts to what will be done. Nothing here does I/O.
//!
//! Names become known in steps, and so does the plan: a [`RunnerPlan`] once a runner is chosen, and a
//! [`Step`] as each phase starts. A dry run calls the same functions with the late names pending.

mod cards;
mod change;
mod checks;
mod commit_match;
mod commit_use;
mod container;
mod digest;
mod export;
mod foreign;
mod git_commits;
mod inputs;
mod items;
mod job_plan;
mod packing;
mod params;
mod partial_cards;
mod precedent;
mod recipe;
mod request;
mod runner_plan;
mod runs_on;
mod shard;
mod source;
mod step;
mod tested;
#[cfg(test)]
mod tests;

pub use cards::DevicePlan;
pub use change::PullDetails;
pub use checks::{check_exports_differ, check_job};
pub use commit_match::{CodePart, CommitMatch, Version};
pub use commit_use::PullRequestUse;
pub use container::{BuildContext, BuildPlan};
pub use digest::{Digester, digest};
pub use export::ExportPlan;
pub use git_commits::{GitCommits, GitRef, is_whole_hash};
pub use items::{CardUse, Item, ItemChoice, ItemList, text_of};
pub use job_plan::{DEFAULT_CARD_WAIT, Plan};
pub use packing::{Packer, Placement, Waiting};
pub use params::variables;
pub use precedent::Precedent;
pub use recipe::{Recipe, RerunOptions, repeat_command, rerun_command};
pub use request::{ChangedCheckout, Foreign, ImageIdentity, Inputs, Leave, Request, ShellMode, secrets_of};
pub use runner_plan::{Cache, Group, HostFacts, RunnerPlan};
pub use source::{Fetch, GitFetch, Pin, PinRole, SourcePlan};
pub use step::{Progress, Step, longest_time, patterns};
pub use tested::{Beginning, InputDigests, ListInputs};
