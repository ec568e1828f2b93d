//! Sandboxes whose runs go to the shared engine, and are checked for having left nothing there.

use std::{
    cell::Cell,
    os::unix::fs::MetadataExt,
    sync::{PoisonError, RwLock},
};

use super::{Cluster, Engine, Sandbox};

const NOBODY: u32 = 65534;

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Whether this test has its share of the machine already. Each test has a thread of its own.
    static ADMITTED: Cell<bool> = const { Cell::new(false) };
}

/// Keeps other tests waiting. It is for those that meet jobrun's own short deadlines, which a
/// crowded machine would miss. Their names begin with `quiet_machine`, so that `scripts/test` can run them last.
pub fn alone() -> impl Sized {
    ADMITTED.set(true);
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}

impl Sandbox {
    pub fn new() -> Self {
        let share = (!ADMITTED.replace(true)).then(|| MACHINE.read().unwrap_or_else(PoisonError::into_inner));
        let mut sandbox = Self::without_engine();
        sandbox.env("DOCKER_HOST", Engine::shared().address());
        sandbox.share_of_machine = share;
        sandbox.remains_elsewhere.push(|run| Engine::shared().remains(run));
        sandbox
    }

    /// One whose runs may also leave something on the cluster.
    pub fn on_cluster() -> Self {
        let mut sandbox = Self::new();
        // The first use starts it, which must not happen while a run is timed.
        Cluster::shared();
        sandbox.remains_elsewhere.push(|run| Cluster::shared().remains(run));
        sandbox
    }

    /// For another thread of a test that has its share of the machine already.
    pub fn beside() -> Self {
        ADMITTED.set(true);
        Self::new()
    }

    /// jobrun runs as a user who may use the engine and nothing else.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        sandbox.run_as(NOBODY, Engine::shared().socket().metadata().unwrap().gid());
        sandbox
    }
}
