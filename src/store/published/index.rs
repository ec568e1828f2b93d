//! How a machine finds the published runs of one branch or pull request.
//!
//! Each run adds a file of its own, `index/TOPIC/AGE-RUN`. So runs that end together cannot lose each other's entries,
//! and one request lists the newest.

use sha2::{Digest, Sha256};

use super::site::Site;
use crate::{
    model::RunResult,
    store::{history::series_of, home::is_run_id},
};

/// In milliseconds since 1970. An entry's name counts down to it.
const END_OF_TIME: i64 = 9_999_999_999_999;

/// The runs of one job on one branch, or for one pull request.
pub struct Topic {
    directory: String,
}

impl Topic {
    /// `run` is any run of the job.
    pub fn branch(run: &RunResult, name: &str) -> Self {
        Self::new(run, &format!("branch {name}"))
    }

    pub fn pull_request(run: &RunResult, number: u64) -> Self {
        Self::new(run, &format!("pull request {number}"))
    }

    /// None if the run tells other machines nothing.
    pub fn of(run: &RunResult) -> Option<Self> {
        let tested = run.tested.as_ref()?;
        match (run.pr, &run.base) {
            (Some(number), _) => Some(Self::pull_request(run, number)),
            (None, Some(branch)) if tested.speaks_for_its_branch() => Some(Self::branch(run, branch)),
            _ => None,
        }
    }

    fn new(run: &RunResult, about: &str) -> Self {
        let digest = Sha256::digest(serde_json::json!([series_of(run), run.project, about]).to_string());
        Self { directory: format!("index/{}", hex::encode(&digest[..16])) }
    }

    pub async fn add(&self, site: &Site, run: &RunResult) -> Result<(), String> {
        let age = END_OF_TIME - run.started.as_millisecond();
        site.put(&format!("{}/{age:013}-{}", self.directory, run.run), format!("{}\n", run.run).into()).await
    }

    /// Their ids, the newest first.
    pub async fn newest_runs(&self, site: &Site, count: usize) -> Result<Vec<String>, String> {
        let names = site.list(&self.directory, count).await?;
        let runs = names.iter().filter_map(|name| Some(name.split_once('-')?.1));
        Ok(runs.filter(|run| is_run_id(run)).map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_topic_is_the_same_in_every_release() {
        let run = RunResult { repo: Some("O/r".into()), ..RunResult::begin("", "suite") };
        assert_eq!(Topic::branch(&run, "main").directory, "index/d2c00cb09691cd8813c49fa0a0c62605");
        assert_eq!(Topic::pull_request(&run, 7).directory, "index/c2fe348ca2e8e11da041a97c04217525");
    }
}
