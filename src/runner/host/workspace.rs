//! The workspace of a `host` job: a copy of the sources in the attempt's scratch directory.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use crate::{
    base::{Environment, Label, blocking, files},
    model::{Fault, FaultKind},
    plan::{Cache, RunnerPlan},
    runner::{
        cache_copies::CacheCopy,
        context::Context,
        contract::{ExecContext, ExecUser},
    },
    shell::Shell,
    source::{HardLinks, Layer, merged},
    store::HostCaches,
};

/// Also gives the locks on the job's caches. Dropping the future stops the copy.
pub async fn create(
    context: Context,
    runner_plan: Arc<RunnerPlan>,
    layers: Vec<Layer>,
) -> io::Result<(ExecContext, Vec<File>)> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    blocking(move || {
        let workspace = context.scratch.join("workspace");
        fs::create_dir(&workspace)?;
        let mut links = HardLinks::default();
        for entry in merged(&layers, &[]).take_while(|_| !abandoned.is_cancelled()) {
            let entry = entry?;
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", entry.path.display()));
            links.copy(&entry, &workspace).map_err(named)?;
        }
        let workspace = workspace.canonicalize()?;
        let control = context.scratch.join("control");
        fs::create_dir(&control)?;
        let mut locks = Vec::new();
        let exec = ExecContext {
            who: ExecUser::Named(None),
            uid: context.plan.environment.account.uid,
            workspace: workspace.display().to_string(),
            workdir: workspace.display().to_string(),
            control: control.display().to_string(),
            sh: "/bin/sh".into(),
            bash: find_bash(&context.plan.environment),
            caches: link_caches(&context, &runner_plan, &workspace, &mut locks)?,
            env: Default::default(),
            in_container: false,
        };
        Ok((exec, locks))
    })
    .await
}

/// A cache in the workspace is a link. Any other path would be the machine's own, and is left alone.
fn link_caches(
    context: &Context,
    runner_plan: &RunnerPlan,
    workspace: &Path,
    locks: &mut Vec<File>,
) -> io::Result<Vec<(Label, String)>> {
    let mut caches = Vec::new();
    for cache in &runner_plan.caches {
        let (directory, lock) = HostCaches(context.home.clone()).open(&cache.key)?;
        locks.push(lock);
        match Path::new(&cache.path).strip_prefix(&runner_plan.container.workdir) {
            Ok(inside) => files::link_below(workspace, inside, &directory)?,
            Err(_) => context.events.note(format!(
                "host: the cache {} is not at {}, but only where its variable says",
                cache.name, cache.path
            )),
        }
        caches.push((cache.name.clone(), directory.display().to_string()));
    }
    Ok(caches)
}

fn find_bash(environment: &Environment) -> Option<String> {
    let path = environment.get("PATH").unwrap_or_default();
    let mut candidates = path.split(':').chain(["/bin"]).map(|directory| Path::new(directory).join("bash"));
    candidates.find(|bash| bash.is_absolute() && bash.is_file()).map(|bash| bash.display().to_string())
}

impl HostCaches {
    /// Fills a pull request's new cache from its base, which is not evicted meanwhile.
    pub async fn fill(&self, cache: &Cache, machine: &dyn Shell, context: &Context) -> Result<(), Fault> {
        let Some(base) = cache.base.clone() else { return Ok(()) };
        let caches = self.clone();
        let opening = blocking(move || {
            let lock = if caches.directory().join(&base).exists() { Some(caches.open(&base)?) } else { None };
            Ok((caches.directory().canonicalize()?, base, lock))
        });
        let (top, base, _lock) = opening.await.map_err(|error| FaultKind::Disk.io("cannot open a cache", &error))?;
        let path = |key: &str| top.join(key).display().to_string();
        let copy = CacheCopy { cache, own: path(&cache.key), base: path(&base) };
        copy.make(machine, self, context).await?.tell(cache, &context.events);
        Ok(())
    }
}
