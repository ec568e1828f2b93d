//! Removes what the run made, after its verdict.

use std::time::Duration;

use tokio::time::timeout;

use super::{Run, RunResources, sweep};
use crate::{
    model::{cancel, event::Event},
    runner::markers_in,
};

// The exit code is the verdict, so it waits only this long for files to be deleted: on the engine,
// and then here. The watchdog does the rest.
const ENGINE_CLEANUP: Duration = Duration::from_secs(3);
const OWN_CLEANUP: Duration = Duration::from_millis(200);

impl Run {
    /// Trouble here is reported beside the verdict, never in its place.
    pub(super) async fn clean_up(self, resources: RunResources, sweeping: tokio::task::JoinHandle<impl Sized>) {
        let RunResources { watchdog, claim, reporter, console, .. } = resources;
        let Self { sources, runners, events, cancel, home, plan, .. } = self;
        drop(sources);
        watchdog.end_helpers();
        let cleaning = async {
            let runners = runners.into_inner().unwrap();
            let cleaning = futures::future::join_all(runners.iter().map(|runner| runner.clean()));
            let cleaned = timeout(ENGINE_CLEANUP, cleaning).await.ok()?;
            let faults: Vec<_> = cleaned.into_iter().filter_map(Result::err).collect();
            if !faults.is_empty() && markers_in(&claim.folder).iter().any(|marker| marker.live_restore) {
                // The watchdog waits for the engine to come back.
                return None;
            }
            for fault in faults {
                events.warn(format!("{fault}; the next run on that engine, or `jobrun gc`, will remove what is left"));
            }
            let discarded = sweep::discard_work(&home, claim).await;
            discarded.inspect_err(|error| events.warn(format!("cannot remove the run's work folder: {error}"))).ok()?;
            sweeping.await.ok();
            timeout(OWN_CLEANUP, sweep::tidy(&home, plan.config.limits, false)).await.ok()?.ok()
        };
        let clean = tokio::select! {
            clean = cleaning => clean.is_some(),
            _ = cancel.strictly_after(cancel::CLEANUP) => false,
        };
        if clean {
            watchdog.dismiss().await;
        } else {
            events.send(Event::CleanupDeferred);
        }
        reporter.lock().unwrap().log.settle();
        tokio::select! {
            () = console.finish() => {}
            _ = cancel.strictly_after(cancel::EXIT) => {}
        }
    }
}
