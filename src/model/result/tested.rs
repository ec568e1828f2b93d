//! What a run has tested. Each thing that jobrun claims about code is derived from this one value.

use serde::{Deserialize, Serialize};

/// It is absent from a run that never reached its phases, and from the records of 0.1.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tested {
    /// A digest of the code, the job and the container. If the code is not known, no other run has this digest.
    pub inputs: String,
    /// A digest of the parameters and flags alone. It is the same from one commit to the next.
    pub settings: String,
    /// A digest of the outputs and variables that its phases wrote.
    pub outputs: String,
    pub runner: String,
    /// Why the code is not what was committed, or not the run's commit.
    pub mismatch: Option<String>,
    pub coverage: Coverage,
    /// The pull request whose code it has, even without `--pr`.
    pub pr: Option<u64>,
    /// Whether it is a rerun of commits from which a branch or a pull request has moved on.
    #[serde(default)]
    pub outdated: bool,
    /// Whether its job came from a link.
    #[serde(default)]
    pub foreign: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// No item was left out beforehand. If the run has passed, every item ran.
    Whole,
    /// Some items were left out, since they had passed with the same inputs.
    Reused,
    /// It has one shard's part of the lists. What it says is true of those items, and not of the job.
    Shard,
    /// `--item` chose the items.
    Part,
}

impl Tested {
    /// Whether it is evidence about a branch, for labels and quarantine.
    pub fn speaks_for_its_branch(&self) -> bool {
        self.pr.is_none()
            && self.mismatch.is_none()
            && !self.outdated
            && !self.foreign
            && self.coverage != Coverage::Part
    }

    /// Whether the workspace has all the files that the job makes, as an export needs.
    pub fn has_all_files(&self) -> bool {
        self.coverage == Coverage::Whole
    }
}
