//! The checks for each kind of runner.

use std::sync::Arc;

use super::{
    diagnosis::Diagnosis,
    job::JobCheck,
    machine::{self, job_caches, room},
};
use crate::{
    base::Environment,
    cards::{CardPool, Driver},
    cli::fleet::Need,
    cluster::Cluster,
    engine::{Endpoint, Engine, EngineCaches, ResourceFactory},
    machine::{Machine, Visit},
    run::Leftovers,
    runner::docker::{EngineProbe, Route},
    shell::Shell,
    spec::config::{ClusterConfig, Config, DockerConfig, NamedRunner, RunnerKind},
    store::{HostCaches, home::Home},
};

pub async fn examine(
    runner: &NamedRunner,
    need: Need,
    home: &Home,
    config: &Config,
    image: Option<&str>,
    environment: &Environment,
) -> Vec<Diagnosis> {
    let job = image.map(|image| JobCheck { image, runner, home, config, environment });
    match &runner.config.kind {
        RunnerKind::Docker(docker) => match connect(docker, need, config, environment).await {
            Ok(connected) => engine(runner, connected, home, config, job).await,
            Err(diagnosis) => vec![diagnosis],
        },
        RunnerKind::Kubernetes(settings) => cluster(settings, need, config, job).await,
        RunnerKind::Host => {
            let machine = Machine::local(None, config, environment, None);
            let mut diagnoses = machine::examine(runner, config, &machine).await.0;
            diagnoses.extend(machine::host_workspace(home));
            diagnoses.extend(job_caches(&HostCaches(home.clone()), config).await);
            if job.is_some() {
                diagnoses.extend(machine::transcripts(config, &*machine.shell).await);
            }
            diagnoses
        }
    }
}

async fn connect(
    docker: &DockerConfig,
    need: Need,
    config: &Config,
    environment: &Environment,
) -> Result<Engine, Diagnosis> {
    const START_IT: &str = "start it (`sudo systemctl start docker`), or correct DOCKER_HOST or the runner's address";
    const JOIN_GROUP: &str = "run `sudo usermod -aG docker $USER`, and log in again";
    let endpoint =
        Endpoint::resolve(docker, environment).map_err(|fault| Diagnosis::failed("engine", fault, START_IT))?;
    let remedy = if endpoint.is_closed_to_this_user() { JOIN_GROUP } else { START_IT };
    need.connect(Engine::connect(endpoint, config.limits.idle, environment))
        .await
        .map_err(|fault| Diagnosis::failed("engine", fault, remedy))
}

async fn engine(
    runner: &NamedRunner,
    engine: Engine,
    home: &Home,
    config: &Config,
    job: Option<JobCheck<'_>>,
) -> Vec<Diagnosis> {
    let mut diagnoses = vec![Diagnosis::ok("engine", engine.title())];
    let storage = engine.local_storage().filter(|storage| storage.exists());
    let remedy = "run `jobrun gc`, remove unused images (`docker system prune`), or move the engine's data-root";
    match (
        storage.map(|storage| room("disk", storage, config, remedy)),
        job_caches(&EngineCaches(engine.clone()), config).await,
    ) {
        (Some(disk), Some(caches)) if caches.remedy.is_none() => {
            diagnoses.push(Diagnosis { detail: format!("{}; {}", disk.detail, caches.detail), ..disk });
        }
        (disk, caches) => diagnoses.extend(disk.into_iter().chain(caches)),
    }
    let factory = Arc::new(ResourceFactory::outside_any_run(engine.clone()));
    let visit = Visit::with_factory(factory.clone());
    let shell = &*visit.machine.shell;
    let probe = EngineProbe { factory };
    diagnoses.push(match probe.try_privileged().await {
        Ok(()) => Diagnosis::ok("privileged", "such containers start"),
        Err(fault) => Diagnosis::warning(
            "privileged",
            fault,
            "use Engine 23 or later, without user namespaces, or drop --privileged from the jobs",
        ),
    });
    diagnoses.push(match probe.try_overlay(&home.cache).await {
        Ok(()) => Diagnosis::ok("overlay", "workspaces are copy-on-write"),
        Err(why) => Diagnosis::warning(
            "overlay",
            format!("sources are sent through the API, which is slow, since {why}"),
            "run jobrun on the engine's machine, with JOBRUN_HOME on a local disk at a path that the engine sees too",
        ),
    });
    let (of_cards, pools) = machine::examine(runner, config, &visit.machine).await;
    diagnoses.extend(of_cards);
    for pool in pools.iter().filter(|pool| pool.kind.runtime.is_some() && pool.kind.mounts.is_empty()) {
        diagnoses.push(route(&engine, &probe, shell, pool).await);
    }
    if engine.is_per_user() && !engine.is_on_this_machine() && !pools.is_empty() {
        diagnoses.push(Diagnosis::warning(
            "queue",
            "the engine is rootless, so its queue for cards has no jobs of other users' engines",
            "give each user other cards under the runner's `devices`, or let all use one engine",
        ));
    }
    if job.is_some() {
        diagnoses.extend(machine::transcripts(config, shell).await);
    }
    visit.close().await.ok();
    if let Some(job) = job {
        // A job would wait in vain for drained cards.
        for pool in pools.iter().filter(|pool| pool.cards.iter().any(|card| card.drained.is_none())) {
            diagnoses.extend(
                job.examine(&pool.kind, &pool.cards, async |run| Leftovers(&engine).remove(run, &[]).await).await,
            );
        }
    }
    diagnoses
}

/// The route that jobs will try first. Only `--image` can show that it works.
async fn route(engine: &Engine, probe: &EngineProbe, shell: &dyn Shell, pool: &CardPool) -> Diagnosis {
    let kind = &pool.kind;
    for route in Route::candidates(engine, pool, shell).await.unwrap_or_default() {
        let is_usable = match route {
            Route::Cdi(_) | Route::Runtime(_) => true,
            Route::Gpus => probe.takes_gpu_requests().await,
            Route::Nodes if kind.driver_library.is_none() => true,
            Route::Nodes => Driver::find(kind, shell).await.is_ok_and(|driver| !driver.files.is_empty()),
        };
        if is_usable {
            return Diagnosis::ok(&kind.name, format!("containers get them {route}"));
        }
    }
    Diagnosis::warning(
        &kind.name,
        "containers get only device nodes, so images must bring the driver's libraries",
        "install the vendor's container toolkit",
    )
}

async fn cluster(settings: &ClusterConfig, need: Need, config: &Config, job: Option<JobCheck<'_>>) -> Vec<Diagnosis> {
    let cluster = match need.connect(Cluster::connect(&settings.address, config.limits.idle)).await {
        Ok(cluster) => cluster,
        Err(fault) => {
            return vec![Diagnosis::failed(
                "cluster",
                fault,
                "see whether `kubectl version` works with the runner's kubeconfig and context",
            )];
        }
    };
    let remedy = "bind the role from the manual's page on Kubernetes to this account";
    let rights = match cluster.missing_permissions().await {
        Ok(missing) if missing.is_empty() => Diagnosis::ok("rights", "all that jobrun needs"),
        Ok(missing) => Diagnosis::failed("rights", format!("the account may not {}", missing.join(", ")), remedy),
        Err(fault) => Diagnosis::failed("rights", fault, remedy),
    };
    let caches = settings
        .caches
        .is_none()
        .then(|| Diagnosis::warning("caches", "they go with each pod", "set `caches` to a claim or a host path"));
    let mut diagnoses =
        vec![Diagnosis::ok("cluster", format!("Kubernetes {} at {}", cluster.version, cluster.name())), rights];
    diagnoses.extend(caches);
    let Some(job) = job else { return diagnoses };
    if job.runner.config.devices.is_none() {
        let remedy = "name the cluster's kinds under the runner's `devices`";
        diagnoses.push(Diagnosis::warning("cards", "it is not known which kinds to try", remedy));
    }
    for kind in config.kinds.iter() {
        if job.runner.config.listed(&kind.name).is_some_and(|cards| !cards.is_empty()) {
            diagnoses.extend(job.examine(kind, &[], async |run| cluster.remove_run(run).await).await);
        }
    }
    diagnoses
}
