//! All that jobrun knows to decide what a job's items do. An item's pass holds for any run with the same inputs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Plan;

/// A digest for each input, under the words by which a message names it. No secret goes into a digest.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// Those that are known before anything starts.
    call: BTreeMap<String, String>,
    /// The sources and the image. Empty until the job has started.
    site: BTreeMap<String, String>,
}

fn digest(value: impl Serialize) -> String {
    hex::encode(&Sha256::digest(json!(value).to_string())[..16])
}

impl Inputs {
    pub fn of(plan: &Plan) -> Self {
        let Plan { job, request, change, environment, secrets, .. } = plan;
        let masked = |value: Option<String>| digest(value.map(|value| secrets.mask(&value)));
        let mut call = BTreeMap::from([
            ("the job's text".to_owned(), digest(Vec::from_iter(job.texts.all()))),
            ("the commit".to_owned(), digest((&change.repo, change.number, &change.sha))),
            ("--docker-options".to_owned(), masked(Some(request.docker_options.join("\0")))),
        ]);
        for (name, value) in plan.params.texts() {
            call.insert(format!("the parameter {name}"), masked(Some(value)));
        }
        if change.number.is_some() && change.sha.is_none() && job.sources.is_empty() && job.users_of("pr").count() > 0 {
            // Its scripts fetch the pull request themselves, so no other run is known to test the same.
            call.insert("the commit, which is not known without --sha".into(), plan.run_id.clone());
        }
        for name in plan.names() {
            match name.split('.').collect::<Vec<_>>()[..] {
                ["host_env"] => {
                    let all = json!(environment.visible_to_jobs()).to_string();
                    call.insert("jobrun's environment".into(), masked(Some(all)));
                }
                ["host_env", name, ..] => _ = call.insert(format!("host_env.{name}"), masked(environment.get(name))),
                ["pr"] | ["pr", "base" | "head" | "title" | "body" | "author" | "labels", ..] => {
                    call.insert("the pull request".into(), masked(Some(json!(change.details).to_string())));
                }
                _ => {}
            }
        }
        let given = BTreeMap::from_iter(request.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
        let of_secrets = job.all_secrets().map(|name| (name.to_string(), environment.get(name)));
        for (name, value) in of_secrets.chain(given) {
            call.insert(format!("the variable {name}"), masked(value));
        }
        Self { call, site: BTreeMap::new() }
    }

    /// `sources` has the name and the digest of each that was found.
    pub fn with_site<'a>(mut self, image: &str, sources: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        self.site = sources.map(|(name, digest)| (format!("the source {name}"), digest.to_owned())).collect();
        self.site.insert("the image".into(), image.to_owned());
        self
    }

    pub fn digest(&self) -> String {
        digest(self)
    }

    /// Names what differs, as far as both know it.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut pairs = vec![(&self.call, &other.call)];
        if !self.site.is_empty() && !other.site.is_empty() {
            pairs.push((&self.site, &other.site));
        }
        let mut names = Vec::new();
        for (ours, theirs) in pairs {
            let all = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
            names.extend(all.filter(|name| ours.get(*name) != theirs.get(*name)).cloned());
        }
        names
    }
}
