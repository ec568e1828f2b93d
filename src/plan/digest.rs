//! Digests of values that may hold secrets, for the result and the history.

use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::job_plan::Plan;
use crate::base::Secrets;

/// For values that hold no secret.
pub fn digest(value: impl Serialize) -> String {
    hex::encode(&Sha256::digest(json!(value).to_string())[..16])
}

/// Gives equal digests in runs that have equal values, secrets included.
#[derive(Clone)]
pub struct Digester {
    run_id: String,
    secrets: Secrets,
    /// Only the home's user has it. So nobody else can test a guess at a secret against a digest.
    key: String,
    /// A secret of the job may be too short to be recognized in a value.
    has_job_secrets: bool,
}

impl Digester {
    pub fn new(plan: &Plan, key: String) -> Self {
        let has_job_secrets = plan.job.all_secrets().next().is_some();
        Self { run_id: plan.run_id.clone(), secrets: plan.secrets.clone(), key, has_job_secrets }
    }

    /// The run's own id does not count, wherever it is in the value.
    pub fn digest(&self, value: impl Serialize) -> String {
        let value = json!(value);
        let text = value.to_string().replace(&self.run_id, "");
        if self.has_job_secrets || self.secrets.mask_json(value.clone()) != value {
            digest((&self.key, text))
        } else {
            digest(text)
        }
    }

    /// Here the values of secrets and the place of the workspace do not count either.
    pub fn for_any_home(&self, value: impl Serialize, workspace: &str) -> String {
        digest(self.secrets.mask_json(json!(value)).to_string().replace(workspace, "").replace(&self.run_id, ""))
    }
}
