//! Fetches sources. Each becomes a [`Layer`]: a tree that nothing changes afterwards, so that any
//! number of workspaces can be made from it.

pub mod archive;
mod checkout;
mod download;
mod fetcher;
mod git;
mod intact;
mod layers;
mod packed;
mod receive;
mod remote;
mod repository;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

pub use fetcher::Fetcher;
use fetcher::{FetchError, Fetched, local_path, make_room, unwritable};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
pub use git::config_parameters;
pub use layers::{DirectoryDigest, Entry, HardLinks, Layer, Owner, as_tar, merged};
pub use remote::exists;
use tokio::time::Instant;

use crate::{
    base::{http, show_duration},
    model::{Awaited, Event, FaultKind, Outcome, SourceEvent},
    plan::{CodePart, Fetch, SourcePlan, Version},
    store::{Cache, Content, FetchLock, Key},
};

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
        // A fetch that nobody waits for any more must let go of its turn in the cache.
        self.begun.lock().unwrap().retain(|(plan, fetching)| plans.contains(plan) || fetching.peek().is_some());
        let layers = try_join_all(plans.iter().map(|plan| self.fetching(plan))).await?;
        Ok(layers.into_iter().flatten().collect())
    }

    /// Those of a job's mounts in which git tracks a file. Any other is taken for data.
    pub async fn mounted_code(&self, paths: Vec<PathBuf>) -> Vec<CodePart> {
        let mut parts = Vec::new();
        for path in paths {
            if let Some(checkout) = self.fetcher.look_at_checkout(&path).await {
                let title = format!("the mount of {}", path.display());
                parts.push(CodePart { title, digest: checkout.clean_head, version: checkout.version, into: None });
            }
        }
        parts
    }

    fn fetching(&self, plan: &SourcePlan) -> Fetching {
        let mut begun = self.begun.lock().unwrap();
        if let Some((_, fetching)) = begun.iter().find(|(earlier, _)| earlier == plan) {
            return fetching.clone();
        }
        let fetcher = self.fetcher.clone();
        let own = plan.clone();
        let tree = fetcher.scratch.join(format!("source-{:08x}", fastrand::u32(..)));
        let fetching = async move { fetcher.fetch(&own, &tree).await }.boxed().shared();
        begun.push((plan.clone(), fetching.clone()));
        fetching
    }
}

/// What asking each of a source's locations once gave.
enum Round {
    Found(Box<Layer>),
    Missed {
        /// For each location, why it did not give the source.
        reasons: Vec<String>,
        /// How many of them answered that it is not there.
        absent: usize,
        /// Whether one of them may have it later.
        may_come: bool,
    },
}

impl Fetcher {
    /// Returns nothing for an optional source that is not there.
    async fn fetch(&self, plan: &SourcePlan, tree: &Path) -> Result<Option<Layer>, Outcome> {
        let name = &plan.name;
        let began = Instant::now();
        let wait = plan.wait.unwrap_or_default();
        let mut is_waiting = false;
        let (reasons, absent) = loop {
            let (reasons, absent, may_come) = match self.ask_in_time(plan, tree, is_waiting).await? {
                Round::Found(layer) => return Ok(Some(*layer)),
                Round::Missed { reasons, absent, may_come } => (reasons, absent, may_come),
            };
            let time_left = wait.saturating_sub(began.elapsed());
            if !may_come || time_left.is_zero() {
                break (reasons, absent);
            }
            if !is_waiting {
                self.events.source(name, SourceEvent::NotThereYet { timeout: wait });
                is_waiting = true;
            }
            self.events
                .send(Event::Waiting { what: Awaited::Source { name: name.to_string() }, so_far: began.elapsed() });
            let pause = (began.elapsed() / 4).clamp(Duration::from_millis(500), Duration::from_secs(10));
            tokio::time::sleep(pause.min(time_left)).await;
        };
        if plan.optional && absent == reasons.len() {
            self.events.source(name, SourceEvent::Absent);
            return Ok(None);
        }
        let mut reason = if reasons.is_empty() { "it has no location".into() } else { reasons.join("; ") };
        if is_waiting {
            reason += &format!(", after waiting {}", show_duration(began.elapsed()));
        }
        Err(FaultKind::Source.because(format!("source {name}: {reason}")).into())
    }

    async fn ask_in_time(&self, plan: &SourcePlan, tree: &Path, quietly: bool) -> Result<Round, Outcome> {
        let asking = self.ask_each_location(plan, tree, quietly);
        let Some(timeout) = plan.timeout else { return asking.await };
        tokio::time::timeout(timeout, asking).await.unwrap_or_else(|_| {
            let reason = format!("source {}: not fetched within its timeout of {}", plan.name, show_duration(timeout));
            Err(FaultKind::Source.because(reason).into())
        })
    }

    async fn ask_each_location(&self, plan: &SourcePlan, tree: &Path, quietly: bool) -> Result<Round, Outcome> {
        let name = &plan.name;
        let mut reasons = Vec::new();
        let mut absent = 0;
        let mut not_as_recorded = 0;
        let mut is_hidden = false;
        for (index, location) in plan.locations.iter().enumerate() {
            let began = Instant::now();
            let shown = http::shown(&self.rewrite.apply(location));
            if !quietly {
                self.events.source(name, SourceEvent::Fetching { location: shown.clone() });
            }
            let why = match self.fetch_from(plan, location, tree).await {
                Ok(Fetched { tree, entry, content: Content { what, digest }, version, links_out, git }) => {
                    self.events.source(name, SourceEvent::Fetched { content: what, took: began.elapsed() });
                    let into = plan.into.clone();
                    let seal = intact::seal_of(&tree, entry.as_ref()).await;
                    return Ok(Round::Found(Box::new(Layer {
                        name: name.clone(),
                        tree,
                        into,
                        digest,
                        version,
                        links_out,
                        git,
                        seal,
                        _cache_entry: entry,
                    })));
                }
                Err(FetchError::Final(outcome)) => return Err(outcome),
                Err(FetchError::Broken(why) | FetchError::Refused(why)) => why,
                Err(FetchError::NotAsRecorded(why)) => {
                    not_as_recorded += 1;
                    why
                }
                Err(FetchError::Hidden(why)) => {
                    is_hidden = true;
                    why
                }
                Err(FetchError::NotFound(why)) => {
                    absent += 1;
                    why
                }
            };
            if index + 1 < plan.locations.len() && !quietly {
                self.events.source(name, SourceEvent::LocationFailed { why: why.clone() });
            }
            reasons.push(format!("{shown}: {why}"));
        }
        // A location that is down may still have it.
        if not_as_recorded > 0 && not_as_recorded + absent == reasons.len() {
            let reason = format!("the run cannot be repeated exactly: source {name}: {}", reasons.join("; "));
            return Err(FaultKind::Request.because(reason).into());
        }
        Ok(Round::Missed { reasons, absent, may_come: absent > 0 || is_hidden })
    }

    /// `own` is where a tree may go that is not cached.
    async fn fetch_from(&self, plan: &SourcePlan, location: &str, own: &Path) -> Result<Fetched, FetchError> {
        let rewritten = self.rewrite.apply(location);
        match &plan.fetch {
            Fetch::Git(wanted) => self.fetch_repository(plan, wanted, location).await,
            Fetch::Archive { .. } | Fetch::File { .. } => self.fetch_packed(plan, &rewritten).await,
            Fetch::Path => {
                let directory = local_path(&rewritten, &self.environment);
                if tokio::fs::metadata(directory.join(".git")).await.is_ok_and(|found| found.is_file()) {
                    self.events.source(&plan.name, SourceEvent::RepositoryIsElsewhere);
                }
                let layers::Copied { content, links_out } =
                    layers::copy_directory(directory.clone(), make_room(own, plan).await?, self.home.clone()).await?;
                let version =
                    self.look_at_checkout(&directory).await.map_or(Version::Unrelated, |checkout| checkout.version);
                Ok(Fetched { tree: own.to_owned(), entry: None, content, version, links_out, git: None })
            }
        }
    }

    fn cache(&self) -> Cache {
        Cache::of(&self.home)
    }

    async fn lock_for_fetch(&self, plan: &SourcePlan, key: &Key) -> Result<FetchLock, FetchError> {
        let tell = || self.events.source(&plan.name, SourceEvent::Locked);
        self.cache().lock_for_fetch(key, self.limits.idle, tell).await.map_err(unwritable)
    }
}
