//! A connection to a cluster, and what can be done with runs' Jobs there.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview},
    batch::v1::Job,
};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PostParams},
    client::{Body, UpgradeConnectionError},
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    base::{BEGAN_LABEL, RUN_LABEL, retrying, text::root_cause},
    model::{Fault, FaultKind, Message, silence},
    spec::config::ClusterAddress,
    store::home::Home,
};

/// On a Job: why its run should end. The owner watches for it.
pub const CANCEL_NOTE: &str = "jobrun.cancel";

/// How long the last try of a request may take, after `limits.idle` has passed.
const LAST_TRY: Duration = Duration::from_secs(1);

/// All that jobrun does in its namespace, as group, resource and verbs. `docs/reference/kubernetes.md` has it as a role.
const PERMISSIONS: [(&str, &str, &[&str]); 5] = [
    ("batch", "jobs", &["create", "list", "watch", "patch", "delete"]),
    ("", "pods", &["list", "watch"]),
    ("", "pods/attach", &["get", "create"]),
    ("", "pods/exec", &["get", "create"]),
    ("", "events", &["list"]),
];

#[derive(Clone)]
pub struct Cluster {
    pub address: ClusterAddress,
    pub client: Client,
    pub server: String,
    pub version: String,
    /// How long the API server may stay silent before it counts as lost.
    pub idle_timeout: Duration,
}

async fn configuration(address: &ClusterAddress) -> Result<Config, Box<dyn std::error::Error>> {
    let options = KubeConfigOptions { context: address.context.clone(), ..Default::default() };
    Ok(match (&address.kubeconfig, &address.context) {
        (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
        (None, Some(_)) => Config::from_kubeconfig(&options).await?,
        (None, None) => Config::infer().await?,
    })
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => root_cause(other),
    }
}

/// A connection that broke, or an answer from a proxy whose server is away.
fn is_transient(error: &kube::Error) -> bool {
    let is_unavailable = |code: u16| (502..=504).contains(&code);
    match error {
        kube::Error::Api(status) => is_unavailable(status.code),
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) => is_unavailable(code.as_u16()),
        kube::Error::HyperError(_) | kube::Error::Service(_) => true,
        _ => false,
    }
}

pub fn run_of(job: &Job) -> &str {
    job.labels().get(RUN_LABEL).map_or("", String::as_str)
}

/// When a Job's run began, by its owner's clock.
pub fn began(job: &Job) -> Timestamp {
    job.annotations().get(BEGAN_LABEL).and_then(|time| time.parse().ok()).unwrap_or_default()
}

impl Cluster {
    pub async fn connect(address: &ClusterAddress, idle_timeout: Duration) -> Result<Self, Fault> {
        let unusable = |why: String| FaultKind::Engine.because(format!("cannot use the cluster's settings: {why}"));
        let mut config = configuration(address).await.map_err(|error| unusable(error.to_string()))?;
        config.default_namespace = address.namespace.clone().unwrap_or(config.default_namespace);
        // A phase may be silent for hours.
        config.read_timeout = None;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config).map_err(|error| unusable(describe(&error)))?;
        let cluster = Self { address: address.clone(), client, server, version: String::new(), idle_timeout };
        // A cluster that is not there must be noticed at once, since the next runner is waiting.
        let version = cluster.call_once("reach", cluster.client.apiserver_version()).await?.git_version;
        Ok(Self { version, ..cluster })
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::default_namespaced(self.client.clone())
    }

    /// Makes a request, and repeats it through short trouble. `doing` is what goes before "the cluster".
    pub async fn call<T, F>(&self, doing: &str, request: impl FnMut() -> F) -> Result<T, Fault>
    where
        F: Future<Output = kube::Result<T>> + Send,
    {
        let answer = timeout(self.idle_timeout + LAST_TRY, retrying(self.idle_timeout, is_transient, request)).await;
        self.explain(doing, answer.ok())
    }

    async fn call_once<T>(&self, doing: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Fault> {
        self.explain(doing, timeout(self.idle_timeout, request).await.ok())
    }

    /// `answer` is None if there was none in time.
    fn explain<T>(&self, doing: &str, answer: Option<kube::Result<T>>) -> Result<T, Fault> {
        let why = match answer {
            Some(Ok(value)) => return Ok(value),
            Some(Err(error)) => describe(&error),
            None => silence(self.idle_timeout),
        };
        Err(FaultKind::Engine.because(format!("cannot {doing} the cluster at {}: {why}", self.server)))
    }

    pub async fn check(&self) -> Result<(), Fault> {
        self.call_once("reach", self.client.apiserver_version()).await.map(drop)
    }

    /// jobrun's Jobs that match a selector of labels.
    pub async fn jobs(&self, selector: &str) -> Result<Vec<Job>, Fault> {
        let jobs = self.api::<Job>();
        let which = ListParams::default().labels(selector);
        let listed = self.call("list the Jobs on", || jobs.list(&which)).await;
        let is_ours = |job: &Job| job.name_any().starts_with(&format!("jobrun-{}-", run_of(job)));
        Ok(listed?.into_iter().filter(is_ours).collect())
    }

    pub async fn change(&self, job: &str, change: Value) -> Result<(), Fault> {
        let patch = Patch::Merge(change);
        let patching = || async { self.api::<Job>().patch(job, &Default::default(), &patch).await };
        self.call("change a Job on", patching).await.map(drop)
    }

    /// Gives the new Job's name. It is chosen here, so that a repeated request cannot make a second Job.
    pub async fn create(&self, mut manifest: Job) -> Result<String, Fault> {
        let prefix = manifest.metadata.generate_name.take().unwrap_or_default();
        let name = format!("{prefix}{:05x}", fastrand::u32(..1 << 20));
        manifest.metadata.name = Some(name.clone());
        let creating = || async {
            match self.api::<Job>().create(&Default::default(), &manifest).await {
                // An earlier try took effect, and only its answer was lost.
                Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(()),
                created => created.map(drop),
            }
        };
        self.call("create a Job on", creating).await?;
        Ok(name)
    }

    /// Returns false if the Job could not be told, as when it has just gone.
    pub async fn tell(&self, job: &str, message: Message) -> bool {
        self.change(job, json!({"metadata": {"annotations": {CANCEL_NOTE: message.word()}}})).await.is_ok()
    }

    pub fn name(&self) -> String {
        format!("{}, namespace {}", self.server, self.client.default_namespace())
    }

    /// With the number of Jobs that each has left.
    pub async fn dead_runs(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault> {
        let mut dead = BTreeMap::new();
        for job in self.jobs(RUN_LABEL).await? {
            if home.is_alive(run_of(&job)).map_or(is_overdue(&job), |alive| !alive) {
                *dead.entry(run_of(&job).to_owned()).or_default() += 1;
            }
        }
        Ok(dead.into_iter().collect())
    }

    /// Deletes a run's Jobs, which the cluster follows with their pods. Says how many there were.
    pub async fn remove_run(&self, run: &str) -> Result<usize, Fault> {
        let jobs = self.jobs(&format!("{RUN_LABEL}={run}")).await?;
        for job in &jobs {
            let deleting = || async {
                match self.api::<Job>().delete(&job.name_any(), &DeleteParams::background()).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                    deleted => deleted.map(drop),
                }
            };
            self.call("delete a Job on", deleting).await?;
        }
        Ok(jobs.len())
    }

    /// What the account may not do, of all that jobrun needs.
    pub async fn missing_permissions(&self) -> Result<Vec<String>, Fault> {
        let reviews = Api::<SelfSubjectAccessReview>::all(self.client.clone());
        let mut missing = Vec::new();
        for (group, path, verbs) in PERMISSIONS {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            for verb in verbs {
                let namespace = self.client.default_namespace();
                let about = ResourceAttributes {
                    namespace: Some(namespace.into()),
                    group: Some(group.into()),
                    resource: Some(resource.into()),
                    subresource: Some(subresource.into()),
                    verb: Some((*verb).into()),
                    ..Default::default()
                };
                let mut review = SelfSubjectAccessReview::default();
                review.spec.resource_attributes = Some(about);
                let asking = || async { reviews.create(&Default::default(), &review).await };
                let review = self.call("ask about permissions on", asking).await?;
                missing.extend(review.status.is_none_or(|status| !status.allowed).then(|| format!("{verb} {path}")));
            }
        }
        Ok(missing)
    }
}

/// A Job's own deadline does not run while it is suspended.
fn is_overdue(job: &Job) -> bool {
    let deadline =
        job.spec.as_ref().filter(|spec| spec.suspend == Some(true)).and_then(|spec| spec.active_deadline_seconds);
    deadline.is_some_and(|seconds| Timestamp::now().as_second() - began(job).as_second() > seconds)
}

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
