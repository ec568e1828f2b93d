//! Announcements on an engine. Each is an idle container, so it ends with its run.
//!
//! Its name has a number, one above the highest that its run has seen. An engine gives a name only once. So a run that
//! gets its number knows that nobody has come since it looked, and runs that start together do not all choose alike.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bollard::models::ContainerCreateBody;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::{ANNOUNCEMENT_LABEL, ROLE_LABEL, RUN_LABEL},
    cards::{
        Kind,
        placement::{Announcement, Backlog},
    },
    engine::{AttachedContainer, Engine, ResourceFactory, probe},
    model::Fault,
};

const NAME_PREFIX: &str = "jobrun-next.";
/// That of a run which is suspended ends after this long.
const LIFE: Duration = Duration::from_secs(60);

/// Dropping it takes it back.
pub struct EngineAnnouncement {
    container: Arc<AttachedContainer>,
    _renewing: AbortOnDropHandle<()>,
}

impl EngineAnnouncement {
    /// Nobody counts it until it has a number.
    pub async fn start(factory: &ResourceFactory, announcement: &Announcement) -> Result<Self, Fault> {
        let image = probe::image_on(&factory.engine).await?;
        let json = serde_json::to_string(announcement).expect("it is plain data");
        let body = ContainerCreateBody {
            labels: Some(HashMap::from([(ANNOUNCEMENT_LABEL.into(), json)])),
            ..probe::on_host_root(&image)
        };
        let started = factory.start_idle("announcement", &body).await;
        let container = started.map_err(|error| factory.explain(&image, error))?;
        let renewing = tokio::spawn(keep_renewing(container.clone()));
        Ok(Self { container, _renewing: AbortOnDropHandle::new(renewing) })
    }

    /// Returns false if another run has that number.
    pub async fn take_number(&self, number: u64) -> Result<bool, Fault> {
        let renaming = self.container.rename(format!("{NAME_PREFIX}{number}"));
        self.container.engine.while_alive(renaming).await?
    }
}

async fn keep_renewing(container: Arc<AttachedContainer>) {
    loop {
        container.set_deadline(LIFE).await;
        sleep(LIFE / 3).await;
    }
}

impl Drop for EngineAnnouncement {
    fn drop(&mut self) {
        self.container.hang_up_soon();
    }
}

/// All of the backlog but its tickets.
pub async fn backlog_on(engine: &Engine, kind: Option<&Kind>) -> Result<Backlog, Fault> {
    let listed = engine.containers_with(RUN_LABEL).await.map_err(|error| engine.fault("list the runs", &error))?;
    let mut backlog = Backlog { now: engine.now(), ..Backlog::default() };
    let mut runs = HashSet::new();
    for container in &listed {
        let number = container.names().find_map(|name| name.strip_prefix(NAME_PREFIX)?.parse::<u32>().ok());
        // One that has stopped keeps its name until it is removed.
        backlog.next_number = backlog.next_number.max(number.map_or(0, |number| u64::from(number) + 1));
        if !container.is_running() {
            continue;
        }
        if number.is_some() || matches!(container.label(ROLE_LABEL), Some("job" | "ticket")) {
            runs.extend(container.run());
        }
        if number.is_some()
            && let Some(json) = container.label(ANNOUNCEMENT_LABEL)
            && let Ok(Announcement { kind: Some(theirs), info }) = serde_json::from_str(json)
            && kind.is_some_and(|kind| kind.is_called(&theirs))
        {
            backlog.announced.push(info);
        }
    }
    Ok(Backlog { runs: runs.len(), ..backlog })
}
