//! Makes sure that jobrun's home has room for a run.

use super::{Run, sweep};
use crate::{
    base::blocking::blocking,
    model::outcome::Fault,
    runner::{Address, JobCaches, host::HostCaches},
    store::home,
};

/// If the disk is too full, caches that no job uses go first.
pub async fn ensure(run: &Run) -> Result<(), Fault> {
    if check(run).await.is_ok() {
        return Ok(());
    }
    let plan = &run.plan;
    let limits = plan.config.limits;
    sweep::tidy(&run.home, limits, true).await.ok();
    <dyn JobCaches>::evict_and_tell(&HostCaches(run.home.clone()), &limits, &run.events).await;
    for runner in &plan.runners {
        // A local engine is often on the same disk.
        if let Some(Ok(address)) = Address::of(&runner.config.kind, &plan.environment)
            && matches!(&address, Address::Engine(endpoint) if endpoint.is_local())
            && let Ok(admin) = address.connect(limits.idle, &plan.environment).await
            && let Some(caches) = admin.job_caches()
        {
            caches.evict_and_tell(&limits, &run.events).await;
        }
    }
    check(run).await
}

async fn check(run: &Run) -> Result<(), Fault> {
    let min_free = run.plan.config.limits.min_free;
    let folders = [run.home.state.clone(), run.home.cache.clone()];
    blocking(move || folders.iter().try_for_each(|folder| home::check_room(folder, min_free))).await
}
