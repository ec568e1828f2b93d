//! The runner that has no container: phases are local processes of the caller.

mod board;
mod processes;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use board::BoardEntry;
pub use board::{forget, tickets};
use nix::unistd::Pid;
use processes::Processes;
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{AfterRelease, Context, ExecContext, ExecUser, Lease, Process, Runner, Terminal};
use crate::{
    base::{blocking::blocking, files},
    devices::{
        Card, Pool, ThisMachine, ids,
        queue::{Ledger, Place, Ticket},
    },
    model::{
        cancel,
        outcome::{Fault, FaultKind, Outcome},
    },
    plan::{DevicePlan, HostFacts, Site},
    scripts::Mark,
    source::{Layer, merged},
};

pub struct HostRunner {
    context: Context,
    host: HostFacts,
    machine: ThisMachine,
    cards: OnceLock<(DevicePlan, Pool)>,
    /// Present when other runs need to know of this one.
    board_entry: OnceLock<BoardEntry>,
    /// The name of our place in the queue for cards.
    place: Mutex<Option<String>>,
    giving_way: OnceLock<AbortOnDropHandle<()>>,
    started: OnceLock<(ExecContext, Arc<Processes>)>,
}

impl HostRunner {
    pub fn new(context: Context) -> Self {
        let host = HostFacts {
            container: false,
            os: std::env::consts::OS.into(),
            arch: std::env::consts::ARCH.into(),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
        };
        let machine = ThisMachine {
            idle_timeout: context.plan.config.limits.idle,
            helpers: Some(context.helpers),
            environment: context.plan.environment.clone(),
        };
        let (cards, board_entry, place, giving_way, started) = Default::default();
        Self { context, host, machine, cards, board_entry, place, giving_way, started }
    }

    fn started(&self) -> &(ExecContext, Arc<Processes>) {
        self.started.get().expect("the runner was started")
    }

    fn cards(&self) -> &(DevicePlan, Pool) {
        self.cards.get().expect("the job wants cards")
    }

    /// Each member watches for a newer one and gives way, so no run signals another's processes.
    async fn join_group(&self, board_entry: &BoardEntry, key: &str) -> Result<(), Fault> {
        let began = jiff::Timestamp::now().as_millisecond() - self.context.plan.made_at.elapsed().as_millis() as i64;
        let (group, cancel) = (format!("group.{key}."), self.context.cancel.clone());
        let own = format!("{group}{began:020}.{}", self.context.plan.run_id);
        board_entry.rename(None, Some(own.clone())).await?;
        let others = move |newer: bool| {
            let (group, own) = (group.clone(), own.clone());
            async move {
                let is_meant = |name: &String| name.starts_with(&group) && *name != own && (*name > own) == newer;
                Ok::<_, Fault>(
                    board::names()
                        .await?
                        .into_iter()
                        .find(|(name, _)| is_meant(name))
                        .map(|(_, claimant)| claimant.run),
                )
            }
        };
        let watching = others.clone();
        let giving_way = tokio::spawn(async move {
            while !matches!(watching(true).await, Ok(Some(_))) {
                sleep(Duration::from_millis(200)).await;
            }
            cancel.request(cancel::SUPERSEDED);
        });
        self.giving_way.get_or_init(|| AbortOnDropHandle::new(giving_way));
        let since = Instant::now();
        if let Some(run) = others(false).await? {
            self.context.events.note(format!("cancelling the older run {run} in the group"));
        }
        while let Some(run) = others(false).await? {
            if since.elapsed() > cancel::OLDER_RUN {
                self.context.events.warn(format!("the older run {run} does not end; going on beside it"));
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn take_place(&self, place: Option<&Place>) -> Result<bool, Fault> {
        let new = place.map(|place| place.name(&self.cards().1.kind.name, &self.context.plan.run_id));
        let old = self.place.lock().unwrap().clone();
        let taken = self.board_entry.get().expect("the runner was prepared").rename(old, new.clone()).await?;
        if taken {
            *self.place.lock().unwrap() = new;
        }
        Ok(taken)
    }

    async fn end(&self, script: Option<(Mark, Option<Pid>)>, grace: Duration) -> Result<(), Fault> {
        match self.started().1.end(script, grace).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(FaultKind::Engine.because("some of the phase's processes could not be ended")),
            Err(error) => Err(FaultKind::Engine.io("cannot end the phase's processes", &error)),
        }
    }

    /// A cache in the workspace is a link. Any other path would be the machine's own, and is left alone.
    fn lay_out(&self, site: &Site, workspace: &Path) -> io::Result<ExecContext> {
        let (text, mut caches) = (|path: &Path| path.display().to_string(), Vec::new());
        for cache in &site.caches {
            let folder = self.context.home.cache.join("host").join(&cache.key);
            fs::create_dir_all(&folder)?;
            match Path::new(&cache.path).strip_prefix(&site.container.workdir) {
                Ok(inside) => files::link_below(workspace, inside, &folder)?,
                Err(_) => self.context.events.note(format!(
                    "host: the cache {} is not at {}, but only where its variable says",
                    cache.name, cache.path
                )),
            }
            caches.push((cache.name.clone(), text(&folder.canonicalize()?)));
        }
        let control = self.context.scratch.join("control");
        fs::create_dir(&control)?;
        let path = self.context.plan.environment.get("PATH").unwrap_or_default();
        let bash = path
            .split(':')
            .chain(["/bin"])
            .map(|folder| Path::new(folder).join("bash"))
            .find(|bash| bash.is_absolute() && bash.is_file());
        Ok(ExecContext {
            who: ExecUser::Named(None),
            uid: nix::unistd::getuid().as_raw(),
            workspace: text(workspace),
            workdir: text(workspace),
            control: text(&control),
            sh: "/bin/sh".into(),
            bash: bash.as_deref().map(text),
            caches,
            env: Default::default(),
            own_cgroup: false,
        })
    }
}

async fn copy_layers(layers: &[Layer], to: PathBuf) -> io::Result<PathBuf> {
    let (layers, abandoned) = (layers.to_vec(), CancellationToken::new());
    let _guard = abandoned.clone().drop_guard();
    blocking(move || {
        fs::create_dir(&to)?;
        for entry in merged(&layers, &[]).take_while(|_| !abandoned.is_cancelled()) {
            let entry = entry?;
            files::copy_entry(&entry.source, &entry.metadata, &to.join(entry.path))?;
        }
        to.canonicalize()
    })
    .await
}

#[async_trait]
impl Ledger for HostRunner {
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        tickets(&self.cards().1.kind.name).await
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        self.take_place(Some(place)).await
    }

    async fn renew(&self, life: Duration) {
        self.board_entry.get().map(|board_entry| board_entry.lock.set_modified(std::time::SystemTime::now() + life));
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        self.cards().1.refresh(&self.machine).await
    }
}

#[async_trait]
impl Runner for HostRunner {
    fn host(&self) -> HostFacts {
        self.host.clone()
    }

    async fn prepare(&self, site: &Site) -> Result<(), Outcome> {
        if !site.container.ignored.is_empty() {
            self.context
                .events
                .note(format!("host: there is no container, so this ignores {}", site.container.ignored.join(", ")));
        }
        if let Some(plan) = &site.devices {
            let pool = Pool::find(&plan.kind, plan.listed.as_deref(), &self.machine).await?;
            plan.check(&pool)?;
            self.cards.get_or_init(|| (plan.clone(), pool));
        } else if site.group.is_none() {
            return Ok(());
        }
        let wants = site.devices.as_ref().map(|plan| plan.count.to_string()).unwrap_or_default();
        let board_entry =
            BoardEntry::post(&self.context.plan.run_id, self.context.claim(wants, ids(self.pool()))).await?;
        let board_entry = self.board_entry.get_or_init(|| board_entry);
        match &site.group {
            Some(group) => Ok(self.join_group(board_entry, &group.key).await?),
            None => Ok(()),
        }
    }

    async fn start(&self, site: &Site, layers: &[Layer]) -> Result<(), Outcome> {
        let workspace = copy_layers(layers, self.context.scratch.join("workspace")).await;
        let exec = workspace.and_then(|workspace| self.lay_out(site, &workspace));
        let exec = exec.map_err(|error| FaultKind::Disk.io("cannot make the workspace", &error))?;
        let processes = Processes::start(
            &self.context.plan.environment,
            self.context.marks,
            self.board_entry.get().map(|board_entry| &*board_entry.lock),
        )
        .await;
        let processes = processes.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))?;
        self.context.events.note(format!("workspace: a copy in {}", exec.workspace));
        self.started.get_or_init(|| (exec, processes));
        Ok(())
    }

    fn pool(&self) -> &[Card] {
        self.cards.get().map_or(&[], |(_, pool)| &pool.cards)
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        Ledger::survey(self).await
    }

    async fn lease(&self, excluded: &[Card]) -> Result<Lease, Fault> {
        let (plan, pool) = self.cards();
        let cards = plan.lease_request(pool, excluded, &self.context.events).acquire(self).await?;
        Ok(Lease { cards, confined: false, since: Instant::now() })
    }

    async fn release(&self, _: AfterRelease) -> Result<Instant, Fault> {
        self.end(None, Duration::from_millis(500)).await?;
        self.take_place(None).await.map(|_| Instant::now())
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(self.started().0.clone())
    }

    async fn shell(&self, _: &ExecUser) -> Result<Process, Fault> {
        self.started().1.shell().await.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.started().1.terminal(script).await.map_err(|error| FaultKind::Engine.io("cannot open a terminal", &error))
    }

    async fn stop(&self, exec: &ExecContext, mark: Mark, grace: Duration) -> Result<(), Fault> {
        let group = fs::read_to_string(format!("{}/{mark}.group", exec.control)).unwrap_or_default();
        self.end(Some((mark, group.trim().parse().ok().map(Pid::from_raw))), grace).await
    }

    fn workspace(&self) -> String {
        self.started().0.workspace.clone()
    }

    fn is_host_path(&self, path: &str) -> bool {
        let (exec, _) = self.started();
        !exec
            .caches
            .iter()
            .map(|(_, folder)| folder)
            .chain([&exec.workspace])
            .any(|own| Path::new(path).starts_with(own))
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.started().1.tell_keeper((from_now.as_secs() + 1).to_string()).await;
    }

    async fn lost(&self) -> Outcome {
        match self.started.get() {
            Some((_, processes)) => processes.keeper_ended.cancelled().await,
            None => std::future::pending().await,
        }
        FaultKind::Engine.because("the shell that guards the job's processes was killed").into()
    }

    async fn halt(&self) {
        if let Some((_, processes)) = self.started.get() {
            processes.halt().await;
        }
        self.giving_way.get().inspect(|watching| watching.abort());
        if let Some(board_entry) = self.board_entry.get() {
            board_entry.withdraw().await;
        }
    }

    /// The workspace goes with the run's work folder.
    async fn clean(&self) -> Result<(), Fault> {
        Ok(())
    }
}
