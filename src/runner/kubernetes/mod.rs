//! The runner for a Kubernetes cluster. A run is one Job, and the cluster queues and places it.
//!
//! As on Docker, the pod's main process reads a stdin that only jobrun holds, and ends when that closes.

mod admission;
mod cards;
mod cluster;
mod pod;
mod start;
mod watch;

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
pub use cluster::Cluster;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use pod::RunningPod;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{
    Address, AfterRelease, BackendAdmin, Context, ExecContext, ExecUser, KEEP_ALIVE, Lease, Loss, Process, Runner,
    Terminal, manifest::JobManifest, until_failure,
};
use crate::{
    devices::{Card, Machine, Pool},
    model::outcome::{Fault, FaultKind, Outcome},
    plan::{HostFacts, Site},
    scripts::{self, Mark, Program},
    source::Layer,
    spec::config::ClusterConfig,
};

/// How long the cluster may take to say why a pod has ended.
const POST_MORTEM: Duration = Duration::from_secs(6);

pub struct KubernetesRunner {
    context: Context,
    cluster: Cluster,
    config: ClusterConfig,
    /// A guess until there is a pod.
    host: Mutex<HostFacts>,
    /// The request that creates the Job runs to its end, so that cleanup can find what it made.
    making: TaskTracker,
    /// A Job that waits for the sources before it is created.
    deferred: OnceLock<Submission>,
    submitted: OnceLock<Submitted>,
    /// Kept for a pod that starts only when its cards are asked for.
    layers: OnceLock<Vec<Layer>>,
    pod: OnceLock<Arc<RunningPod>>,
    pool: OnceLock<Pool>,
    loss: Loss,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

/// A Job to create.
struct Submission {
    manifest: Job,
    cards: usize,
    /// Set if Kueue, and not jobrun, decides when the Job makes its pod.
    queue: Option<String>,
}

struct Submitted {
    /// The Job's.
    name: String,
    queue: Option<String>,
    site: Site,
    cards: usize,
    pod: tokio::sync::watch::Sender<Option<watch::Seen<Pod>>>,
}

impl KubernetesRunner {
    pub async fn connect(config: &ClusterConfig, context: Context) -> Result<Self, Fault> {
        let cluster = Cluster::connect(&config.address, context.plan.config.limits.idle).await?;
        context.events.note(format!("cluster: Kubernetes {} at {}", cluster.version, cluster.name()));
        Address::Cluster(config.address.clone()).write_marker(&context.scratch)?;
        let arch = match config.node_selector.get("kubernetes.io/arch").map_or(std::env::consts::ARCH, String::as_str) {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            other => other,
        };
        let host = HostFacts { os: "linux".into(), arch: arch.into(), cpus: 1, container: true }.into();

        let (making, deferred, submitted, layers, pod, pool, loss, tasks) = Default::default();
        let runner = Self {
            context,
            cluster,
            config: config.clone(),
            host,
            making,
            deferred,
            submitted,
            layers,
            pod,
            pool,
            loss,
            tasks,
        };
        let (cluster, loss, home) = (runner.cluster.clone(), runner.loss.clone(), runner.context.home.clone());
        runner.beside(async move {
            let (fault, _) = tokio::join!(until_failure(|| cluster.check()), cluster.collect_garbage(&home));
            loss.declare(fault.into());
        });
        Ok(runner)
    }

    /// Runs `work` until the attempt is halted.
    fn beside(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().unwrap().push(AbortOnDropHandle::new(tokio::spawn(work)));
    }

    fn submitted(&self) -> &Submitted {
        self.submitted.get().expect("the runner was prepared")
    }

    fn pod(&self) -> &RunningPod {
        self.pod.get().expect("the runner was started")
    }

    /// Gives the moment when the pod got its node, and what the device plugin told it.
    async fn start_pod(&self) -> Result<(Instant, String), Fault> {
        let (placed, site, events) = (self.place_pod().await?, &self.submitted().site, &self.context.events);
        let pod = Arc::new(RunningPod::attach(&self.cluster, &placed.pod, &self.context.keeper(site, true)).await?);
        let (pod, loss) = (self.pod.get_or_init(|| pod).clone(), self.loss.clone());
        self.beside(async move {
            // A proxy on the way may close a connection that carries nothing.
            while timeout(KEEP_ALIVE, pod.ended.cancelled()).await.is_err() {
                pod.tell("").await;
            }
            sleep(POST_MORTEM).await;
            loss.declare(FaultKind::Engine.because("the connection to the pod broke off").into());
        });
        let (pod, layers) = (self.pod(), self.layers.get().expect("the runner was started"));
        events.note(format!(
            "pod: {} on {}, with {}; its entrypoint is not run",
            placed.pod, placed.node, site.container.image
        ));
        let may_lack_caches = site.container.user.is_none() && pod.identity.uid != 0;
        if self.config.caches.is_some() && may_lack_caches && pod.identity.owns_cache.contains(&false) {
            events.warn("the image's user does not own the caches; `container.user` with its id would hand them over");
        }
        let sending = async {
            if !layers.is_empty() {
                pod.upload(&site.container.workdir, layers, site.mounted_in_workspace()).await?;
                events.note("workspace: sent through the API");
            }
            Ok(())
        };
        let describe =
            Program::new().set("variable", site.runtime_variable().unwrap_or("jr_none")).then(scripts::DESCRIBE_POD);
        let (described, ()) = tokio::try_join!(pod.ask(&describe), sending)?;
        let (mut lines, mut host) = (described.lines(), self.host.lock().unwrap());
        if let Some((arch, cpus)) = lines.next().zip(lines.next().and_then(|cpus| cpus.parse().ok())) {
            (host.arch, host.cpus) = (arch.to_owned(), cpus);
        }
        let limit = site.container.options.host.nano_cpus.unsigned_abs().div_ceil(1_000_000_000) as usize;
        host.cpus = if limit > 0 { limit } else { host.cpus };
        Ok((placed.since, lines.next().unwrap_or_default().to_owned()))
    }
}

#[async_trait]
impl Runner for KubernetesRunner {
    fn host(&self) -> HostFacts {
        self.host.lock().unwrap().clone()
    }

    async fn prepare(&self, site: &Site) -> Result<(), Outcome> {
        let plan =
            JobManifest::new(&self.context.plan, site, &self.config).map_err(|why| FaultKind::Engine.because(why))?;
        if !site.caches.is_empty() && self.config.caches.is_none() {
            self.context.events.note("pod: the runner has no `caches`, so the job's go with the pod");
        }
        let admission = self.cluster.preview_admission(&plan.job).await;
        let mut manifest = &plan.job;
        if let Some(restricted) = plan.restricted.as_ref().filter(|_| admission.wants_restricted) {
            self.context.events.note("pod: it drops all privileges, as the namespace's `restricted` policy asks");
            manifest = restricted;
        }
        let submission = Submission { manifest: manifest.clone(), cards: plan.cards, queue: admission.queue };
        if submission.queue.is_some() {
            // Kueue would start the pod, with its cards, while the sources are still fetched.
            self.deferred.get_or_init(|| submission);
            return Ok(());
        }
        self.submit(site, &submission).await
    }

    async fn start(&self, site: &Site, layers: &[Layer]) -> Result<(), Outcome> {
        self.layers.get_or_init(|| layers.to_vec());
        if let Some(submission) = self.deferred.get() {
            self.submit(site, submission).await?;
        }
        if site.devices.is_none() {
            self.start_pod().await?;
        }
        Ok(())
    }

    fn longest_queue(&self) -> Duration {
        self.config.start_timeout
    }

    fn holds_cards_throughout(&self) -> bool {
        true
    }

    fn pool(&self) -> &[Card] {
        self.pool.get().map_or(&[], |pool| &pool.cards)
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        self.pool.get().expect("the job has cards").refresh(self.pod()).await
    }

    async fn lease(&self, _: &[Card]) -> Result<Lease, Fault> {
        let ((since, told), Submitted { site, cards, .. }) = (self.start_pod().await?, self.submitted());
        let (devices, privileged) =
            (site.devices.as_ref().expect("the job wants cards"), site.container.options.host.privileged);
        let mut pool = Pool::find(&devices.kind, None, self.pod()).await?;
        pool.cards =
            cards::allotted(&pool.cards, &told, *cards, privileged).map_err(|why| FaultKind::Device.because(why))?;
        pool.check_enough(&pool.cards, crate::devices::Count::Exactly(*cards))?;
        Ok(Lease { cards: self.pool.get_or_init(|| pool).cards.clone(), confined: !privileged, since })
    }

    async fn release(&self, _: AfterRelease) -> Result<Instant, Fault> {
        self.halt().await;
        Ok(Instant::now())
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(ExecContext::in_container(&self.submitted().site, None, &self.pod().identity, "/bin/sh"))
    }

    async fn shell(&self, _: &ExecUser) -> Result<Process, Fault> {
        self.pod().shell().await
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.pod().terminal(script).await
    }

    async fn stop(&self, _: &ExecContext, mark: Mark, grace: Duration) -> Result<(), Fault> {
        match self.pod().ask(&Program::stop(mark, grace)).await?.as_str() {
            "gone" => Ok(()),
            _ => Err(FaultKind::Engine.because("some of the phase's processes could not be ended")),
        }
    }

    fn workspace(&self) -> String {
        self.submitted().site.container.workdir.clone()
    }

    fn is_host_path(&self, path: &str) -> bool {
        self.submitted().site.is_host_path(path)
    }

    async fn set_deadline(&self, from_now: Duration) {
        if let Some(pod) = self.pod.get() {
            pod.tell(&(from_now.as_secs() + 1).to_string()).await;
        }
    }

    async fn lost(&self) -> Outcome {
        self.loss.heard().await
    }

    /// The Job goes here already, since a pending pod must leave the queue and a newer run waits for that.
    async fn halt(&self) {
        if let Some(pod) = self.pod.get() {
            pod.hang_up().await;
            tokio::select! {
                _ = timeout(Duration::from_secs(12), pod.ended.cancelled()) => {}
                _ = self.loss.heard() => {}
            }
        }
        self.tasks.lock().unwrap().clear();
        timeout(Duration::from_secs(1), self.cluster.remove_run(&self.context.plan.run_id)).await.ok();
    }

    async fn clean(&self) -> Result<(), Fault> {
        self.making.close();
        self.making.wait().await;
        self.cluster.remove_run(&self.context.plan.run_id).await.map(drop)
    }
}
