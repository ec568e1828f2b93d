//! Asks the cluster what it would make of a Job, without creating one.

use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt, api::PostParams, client::Body, core::Request};

use super::cluster::Cluster;

const KUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

#[derive(Default)]
pub struct Admission {
    /// Kueue's queue. The cluster may add one by itself.
    pub queue: Option<String>,
    /// Whether the pod breaks the namespace's `restricted` security policy.
    pub wants_restricted: bool,
}

impl Cluster {
    /// If the cluster refuses a dry run, only the manifest counts. Creating the Job will show what is wrong.
    pub async fn preview_admission(&self, manifest: &Job) -> Admission {
        let answer = tokio::time::timeout(self.idle_timeout, self.dry_run(manifest)).await;
        answer.ok().flatten().unwrap_or_else(|| Admission {
            queue: manifest.labels().get(KUEUE_LABEL).cloned(),
            wants_restricted: false,
        })
    }

    async fn dry_run(&self, manifest: &Job) -> Option<Admission> {
        let jobs = Request::new(Job::url_path(&(), Some(self.client.default_namespace())));
        let dry_run = PostParams { dry_run: true, ..Default::default() };
        let request = jobs.create(&dry_run, serde_json::to_vec(manifest).ok()?).ok()?;
        // The typed API does not give a reply's headers.
        let response = self.client.send(request.map(Body::from)).await.ok()?;
        if !response.status().is_success() {
            return None;
        }
        let mut warnings = response.headers().get_all("warning").iter().filter_map(|warning| warning.to_str().ok());
        let wants_restricted = warnings.any(|warning| warning.contains(r#"PodSecurity \"restricted"#));
        let job: Job = serde_json::from_slice(&response.into_body().collect_bytes().await.ok()?).ok()?;
        Some(Admission { queue: job.labels().get(KUEUE_LABEL).cloned(), wants_restricted })
    }
}
