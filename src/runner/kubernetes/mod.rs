//! The runner for a Kubernetes cluster. A run is one Job, and the cluster queues and places it.
//!
//! As on Docker, the pod's main process reads a stdin that only jobrun holds, and ends when that closes.

mod cards;
mod job;
pub mod manifest;
mod node_mounts;
mod pod;
mod watch;

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::Shared;
use job::{Placed, SubmittedJob};
use k8s_openapi::api::batch::v1::Job;
use manifest::{Hiding, JobManifest, cache_copies::copied_caches};
use node_mounts::NodeMounts;
use pod::{POST_MORTEM, PodExecutor, RunningPod};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{
    context::Context,
    contract::{PendingSources, Runner, StartedJob},
    group::Registry,
};
use crate::{
    cluster::{self, Cluster},
    model::{Fault, FaultKind, Loss, Outcome, Trouble, until_failure},
    plan::{HostFacts, ImageIdentity, RunnerPlan},
    run::Backend,
    shell::{KEEP_ALIVE, Program, Shell, scripts},
    source::Layer,
    spec::config::{CacheStore, ClusterConfig},
};

pub struct KubernetesRunner {
    context: Context,
    cluster: Cluster,
    config: ClusterConfig,
    /// There once `start` has attached to it, for `halt` to end.
    pod: OnceLock<Arc<RunningPod>>,
    /// They are kept for as long as the job runs.
    mounts: OnceLock<NodeMounts>,
    tasks: Mutex<JoinSet<()>>,
}

/// A Job to create.
struct Submission {
    manifest: Job,
    /// How many cards it asks for.
    cards: usize,
    /// Set if Kueue, and not jobrun, decides when the Job makes its pod.
    queue: Option<String>,
}

/// A Job whose pod runs, and has run nothing of the job's yet.
struct Launched {
    job: SubmittedJob,
    /// The task that declares the pod's end as a loss.
    following: AbortHandle,
    placed: Placed,
    pod: Arc<RunningPod>,
}

/// What a pod says about itself.
struct PodFacts {
    host: HostFacts,
    /// What the device plugin has put in the vendor's variable.
    told_cards: String,
}

impl KubernetesRunner {
    pub async fn connect(config: &ClusterConfig, context: Context) -> Result<Self, Fault> {
        let cluster = Cluster::connect(&config.address, context.plan.config.limits.idle).await?;
        context.events.note(format!("cluster: Kubernetes {} at {}", cluster.version, cluster.name()));
        context.enter(Backend::Cluster(cluster.clone().into())).await?;
        let loss = context.loss.clone();
        let runner = Self {
            context,
            cluster: cluster.clone(),
            config: config.clone(),
            pod: OnceLock::new(),
            mounts: OnceLock::new(),
            tasks: Mutex::default(),
        };
        runner.until_halt(async move {
            // A pod outlives its API server, so not even a refusal shows that the job is lost.
            let check = || async { cluster.check().await.map_err(|fault| Trouble { fault, is_refusal: false }) };
            loss.declare(until_failure(cluster.idle_timeout, || true, check).await.into());
        });
        Ok(runner)
    }

    /// Runs `work` in the background until the attempt is halted.
    fn until_halt(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.tasks.lock().unwrap().spawn(work)
    }

    async fn plan_submission(&self, runner_plan: &RunnerPlan, hiding: &Hiding) -> Result<Submission, Fault> {
        let plan = JobManifest::with_hiding(&self.context.plan, runner_plan, &self.config, hiding);
        let plan = plan.map_err(|why| FaultKind::Engine.because(why))?;
        if !runner_plan.caches.is_empty() && self.config.caches.is_none() {
            self.context.events.note("pod: the runner has no `caches`, so the job's go with the pod");
        }
        let admission = self.cluster.preview_admission(&plan.job).await;
        let manifest = match plan.restricted {
            Some(restricted) if admission.wants_restricted => {
                self.context.events.note("pod: it drops all privileges, as the namespace's `restricted` policy asks");
                restricted
            }
            _ => plan.job,
        };
        Ok(Submission { manifest, cards: plan.cards, queue: admission.queue })
    }

    /// Creates the Job, starts to follow what happens to it, and joins the concurrency group.
    async fn submit(
        &self,
        runner_plan: &Arc<RunnerPlan>,
        submission: Submission,
    ) -> Result<(SubmittedJob, AbortHandle), Outcome> {
        let Submission { manifest, cards, queue } = submission;
        let cluster = self.cluster.clone();
        let began = cluster::began(&manifest);
        let creating = async move { cluster.create(manifest).await };
        let name = self.context.making.spawn(creating).await.expect("a request does not panic")?;
        let job = SubmittedJob {
            name,
            cluster: self.cluster.clone(),
            context: self.context.clone(),
            runner_plan: runner_plan.clone(),
            cards,
            queue,
            pod: Default::default(),
        };
        let following = self.until_halt(job.follow(self.context.loss.clone()));
        if let Some(group) = &runner_plan.group {
            let registry = Registry::Backend(Backend::Cluster(self.cluster.clone().into()));
            self.context.join_group(registry, group, began.as_millisecond()).await?;
        }
        Ok((job, following))
    }

    /// Submits a Job, lets it make its pod once the sources are here, and attaches to that.
    async fn launch(
        &self,
        runner_plan: &Arc<RunnerPlan>,
        hiding: &Hiding,
        sources: Shared<PendingSources<'_>>,
    ) -> Result<Launched, Outcome> {
        let submitting = async {
            let submission = self.plan_submission(runner_plan, hiding).await?;
            if submission.queue.is_some() {
                // Kueue would start the pod, with its cards, while the sources are still fetched.
                sources.clone().await?;
            }
            self.submit(runner_plan, submission).await
        };
        let (_, (job, following)) = tokio::try_join!(sources.clone(), submitting)?;

        let card_wait = runner_plan.devices.as_ref().map_or(Duration::ZERO, |devices| devices.wait);
        let _pause = self.context.clock.pause(self.config.start_timeout + card_wait);
        let placed = job.place_pod(self.config.start_timeout).await?;
        let pod = RunningPod::attach(&self.cluster, &placed.pod, &self.context.keeper(runner_plan, true)).await?;
        Ok(Launched { job, following, placed, pod: Arc::new(pod) })
    }

    async fn discard(&self, launched: Launched) -> Result<(), Fault> {
        launched.following.abort();
        launched.pod.hang_up().await;
        self.cluster.remove_run(&self.context.plan.run_id).await.map(drop)
    }

    /// A pod holds its cards from its start, so one without cards copies the caches first. That takes a claim: with a
    /// directory on each node, the node is not known yet.
    fn runner_plan_for_copies(&self, runner_plan: &RunnerPlan) -> Option<Arc<RunnerPlan>> {
        let has_claim = matches!(self.config.caches, Some(CacheStore::Claim(_)));
        let is_needed = has_claim && runner_plan.devices.is_some() && copied_caches(runner_plan).next().is_some();
        is_needed.then(|| Arc::new(RunnerPlan { devices: None, ..runner_plan.clone() }))
    }

    /// Makes the pod the job's.
    fn adopt(&self, runner_plan: &RunnerPlan, placed: &Placed, pod: &Arc<RunningPod>) {
        self.pod.get_or_init(|| pod.clone());
        self.until_halt(keep_alive(pod.clone(), self.context.loss.clone()));
        let events = &self.context.events;
        events.note(format!(
            "pod: {} on {}, with {}; its entrypoint is not run",
            placed.pod, placed.node, runner_plan.container.image
        ));
        let may_lack_caches = runner_plan.container.user.is_none() && pod.identity.uid != 0;
        if self.config.caches.is_some() && may_lack_caches && pod.identity.owns_cache.contains(&false) {
            events.warn("the image's user does not own the caches; `container.user` with its id would hand them over");
        }
    }

    async fn send_workspace(&self, runner_plan: &RunnerPlan, pod: &RunningPod, layers: &[Layer]) -> Result<(), Fault> {
        if !layers.is_empty() {
            pod.upload(&runner_plan.container.workdir, layers, runner_plan.mounted_in_workspace()).await?;
            self.context.events.note("workspace: sent through the API");
        }
        Ok(())
    }

    async fn describe(&self, runner_plan: &RunnerPlan, pod: &RunningPod) -> Result<PodFacts, Fault> {
        let variable = runner_plan.runtime_variable().unwrap_or("jr_none");
        let described = pod.ask(&Program::new().set("variable", variable).then(scripts::DESCRIBE_POD)).await?;
        let mut lines = described.lines();
        let mut host = self.host();
        if let (Some(arch), Some(Ok(cpus))) = (lines.next(), lines.next().map(str::parse)) {
            host.arch = arch.to_owned();
            host.cpus = cpus;
        }
        let cpu_limit = runner_plan.container.options.host.nano_cpus.unsigned_abs().div_ceil(1_000_000_000) as usize;
        if cpu_limit > 0 {
            host.cpus = cpu_limit;
        }
        Ok(PodFacts { host, told_cards: lines.next().unwrap_or_default().to_owned() })
    }
}

/// A proxy on the way may close a connection that carries nothing.
async fn keep_alive(pod: Arc<RunningPod>, loss: Loss) {
    while timeout(KEEP_ALIVE, pod.ended.cancelled()).await.is_err() {
        pod.tell("").await;
    }
    sleep(POST_MORTEM).await;
    loss.declare(FaultKind::Engine.because("the connection to the pod broke off").into());
}

#[async_trait]
impl Runner for KubernetesRunner {
    /// A guess, since the pod has no node yet.
    fn host(&self) -> HostFacts {
        let selected = self.config.node_selector.get("kubernetes.io/arch");
        let arch = match selected.map_or(std::env::consts::ARCH, String::as_str) {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            other => other,
        };
        HostFacts { os: "linux".into(), arch: arch.into(), cpus: 1, container: true }
    }

    async fn start(&self, runner_plan: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let sources = futures::FutureExt::shared(sources);
        let mut mounts = NodeMounts::new(&runner_plan, &self.config, &self.context.home).await?;
        if let Some(copying) = self.runner_plan_for_copies(&runner_plan) {
            self.discard(self.launch(&copying, &mounts.hiding, sources.clone()).await?).await?;
        }
        let mut launched = self.launch(&runner_plan, &mounts.hiding, sources.clone()).await?;
        if mounts.hide_what_is_seen(&launched.pod, &launched.placed.node).await? {
            self.context.events.note("pod: its mounts show jobrun's own files, so a pod that hides them replaces it");
            self.discard(launched).await?;
            launched = self.launch(&runner_plan, &mounts.hiding, sources.clone()).await?;
        }
        self.mounts.get_or_init(|| mounts);
        let Launched { job, placed, pod, .. } = launched;
        self.adopt(&runner_plan, &placed, &pod);
        let layers = sources.await?;
        let _pause = self.context.clock.pause(self.config.start_timeout);
        let (facts, ()) =
            tokio::try_join!(self.describe(&runner_plan, &pod), self.send_workspace(&runner_plan, &pod, &layers))?;
        let cards = cards::of_pod(&job, &placed, &pod, &facts.told_cards).await?;
        Ok(StartedJob {
            executor: Arc::new(PodExecutor { runner_plan, pod }),
            host: facts.host,
            image: ImageIdentity::by_id_alone(placed.image),
            cards,
        })
    }

    /// The Job goes here already, since a pending pod must leave the queue and a newer run waits for that.
    async fn halt(&self) -> bool {
        if let Some(pod) = self.pod.get() {
            pod.hang_up().await;
            tokio::select! {
                _ = timeout(Duration::from_secs(12), pod.ended.cancelled()) => {}
                _ = self.context.loss.heard() => {}
            }
        }
        self.tasks.lock().unwrap().abort_all();
        timeout(Duration::from_secs(1), self.cluster.remove_run(&self.context.plan.run_id)).await.ok();
        self.pod.get().is_none_or(|pod| pod.ended.is_cancelled())
    }
}
