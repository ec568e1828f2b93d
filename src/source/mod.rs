//! Fetches sources. Each becomes a [`Layer`]: a tree that nothing changes afterwards, so that any
//! number of workspaces can be made from it.

mod download;
mod git;
mod layers;
mod receive;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Instant,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
pub use git::config_parameters;
pub use layers::{Layer, merged};

use crate::{
    config::{Limits, Rewrite},
    event::Events,
    files, http,
    outcome::{FaultKind, Outcome},
    pipe::blocking,
    plan::{Fetch, SourcePlan},
    units::show_duration,
};

/// What fetching needs from the run.
pub struct Fetcher {
    /// A folder that is the run's own.
    pub scratch: PathBuf,
    /// jobrun's state, which a `path` source leaves out if it lies inside.
    pub state: PathBuf,
    pub rewrite: Rewrite,
    pub limits: Limits,
    pub events: Events,
    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
}

/// Why one location did not give the source.
enum Miss {
    NotFound(String),
    /// Another mirror may do better.
    Broken(String),
    Final(Outcome),
}

impl From<crate::outcome::Fault> for Miss {
    fn from(fault: crate::outcome::Fault) -> Self {
        if fault.kind == FaultKind::Source { Self::Broken(fault.reason) } else { Self::Final(fault.into()) }
    }
}

type Fetching = Shared<BoxFuture<'static, Result<Option<Layer>, Outcome>>>;

/// The sources of one run. A later attempt gets what an earlier one fetched, or began to.
pub struct Sources {
    fetcher: Arc<Fetcher>,
    begun: Mutex<Vec<(SourcePlan, Fetching)>>,
}

impl Sources {
    pub fn new(fetcher: Fetcher) -> Self {
        Self { fetcher: Arc::new(fetcher), begun: Mutex::default() }
    }

    /// Fetches all at once, and gives those that were found, in order.
    pub async fn fetch(&self, plans: &[SourcePlan]) -> Result<Vec<Layer>, Outcome> {
        let layers = try_join_all(plans.iter().map(|plan| self.fetching(plan))).await?;
        Ok(layers.into_iter().flatten().collect())
    }

    fn fetching(&self, plan: &SourcePlan) -> Fetching {
        let mut begun = self.begun.lock().unwrap();
        if let Some((_, fetching)) = begun.iter().find(|(earlier, _)| earlier == plan) {
            return fetching.clone();
        }
        let (fetcher, own) = (self.fetcher.clone(), plan.clone());
        let tree = fetcher.scratch.join(format!("source-{}", begun.len()));
        let fetching = async move { fetcher.fetch_in_time(&own, &tree).await }.boxed().shared();
        begun.push((plan.clone(), fetching.clone()));
        fetching
    }
}

impl Fetcher {
    async fn fetch_in_time(&self, plan: &SourcePlan, tree: &Path) -> Result<Option<Layer>, Outcome> {
        let Some(timeout) = plan.timeout else { return self.fetch(plan, tree).await };
        tokio::time::timeout(timeout, self.fetch(plan, tree)).await.unwrap_or_else(|_| {
            let reason = format!("source {}: not fetched within its timeout of {}", plan.name, show_duration(timeout));
            Err(FaultKind::Source.because(reason).into())
        })
    }

    async fn fetch(&self, plan: &SourcePlan, tree: &Path) -> Result<Option<Layer>, Outcome> {
        let name = &plan.name;
        let (mut misses, mut only_absent) = (Vec::new(), true);
        for (index, location) in plan.locations.iter().enumerate() {
            let (began, shown) = (Instant::now(), http::shown(&self.rewrite.apply(location)));
            self.events.note(format!("source {name}: fetching {shown}"));
            let why = match self.fetch_from(plan, location, tree).await {
                Ok(what) => {
                    self.events.note(format!("source {name}: {what}, in {}", show_duration(began.elapsed())));
                    return Ok(Some(Layer { name: name.clone(), tree: tree.to_owned(), into: plan.into.clone() }));
                }
                Err(Miss::Final(outcome)) => return Err(outcome),
                Err(Miss::NotFound(why)) => why,
                Err(Miss::Broken(why)) => {
                    only_absent = false;
                    why
                }
            };
            if index + 1 < plan.locations.len() {
                self.events.note(format!("source {name}: {why}; trying the next location"));
            }
            misses.push(format!("{shown}: {why}"));
        }
        if plan.optional && only_absent {
            self.events.note(format!("source {name}: not found, and optional"));
            return Ok(None);
        }
        let misses = if misses.is_empty() { "it has no location".into() } else { misses.join("; ") };
        Err(FaultKind::Source.because(format!("source {name}: {misses}")).into())
    }

    /// Puts the source at its `into` below `tree`, and says what it was.
    async fn fetch_from(&self, plan: &SourcePlan, location: &str, tree: &Path) -> Result<String, Miss> {
        let target: PathBuf = tree.join(plan.into.as_path()).components().collect();
        clear(&target).await?;
        let rewritten = self.rewrite.apply(location);
        let local = PathBuf::from(rewritten.strip_prefix("file://").unwrap_or(&rewritten));
        match &plan.fetch {
            Fetch::Git(wanted) => self.clone_repository(plan, wanted, location, &target).await,
            Fetch::Path => layers::copy_folder(local, target, self.state.clone()).await,
            _ if http::is_url(&rewritten) => self.download(plan, &rewritten, &target).await,
            _ => {
                let receiver = self.receiver(plan, &target);
                blocking(move || receiver.receive(fs::File::open(local).map_err(unreadable)?)).await
            }
        }
    }
}

fn unreadable(error: std::io::Error) -> Miss {
    match error.kind() {
        std::io::ErrorKind::NotFound => Miss::NotFound(error.to_string()),
        _ => Miss::Broken(error.to_string()),
    }
}

/// Removes what a failed try left at `target`, and makes the folders above it.
async fn clear(target: &Path) -> Result<(), Miss> {
    let target = target.to_owned();
    let cleared =
        blocking(move || files::remove(&target).and_then(|()| fs::create_dir_all(target.parent().unwrap_or(&target))));
    cleared.await.map_err(|error| FaultKind::Disk.io("cannot make a folder for a source", &error).into())
}
