//! The line at the bottom of a terminal that says what the run is doing just now.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::text::bar;
use crate::{
    base::{
        text::plain,
        units::{show_duration, show_size},
    },
    model::event::Event,
};

/// What has not been heard of for this long is over.
const FRESH: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Live {
    /// Downloads, pulls and queues: their text, and when that was heard.
    activities: IndexMap<String, (String, Instant)>,
    phase: Option<(String, Instant)>,
}

fn whole_seconds(duration: Duration) -> String {
    show_duration(Duration::from_secs(duration.as_secs()))
}

impl Live {
    pub fn on_event(&mut self, event: Event<'_>) {
        let (what, text) = match event {
            Event::Progress { what, done, total: Some(total) } => (
                what,
                format!(
                    "{what} {:░<16} {} of {}",
                    bar(done as f64 / total as f64, 16),
                    show_size(done),
                    show_size(total)
                ),
            ),
            Event::Progress { what, done, .. } => (what, format!("{what} {}", show_size(done))),
            Event::Waiting { what, so_far } => ("", format!("waiting for {what}: {}", whole_seconds(so_far))),
            Event::PhaseStarted { name } => {
                return *self = Self { phase: Some((name.to_owned(), Instant::now())), ..Self::default() };
            }
            Event::PhaseEnded { .. } | Event::Finished { .. } => return *self = Self::default(),
            Event::Note(_) | Event::Warning(_) | Event::Output(_) => return,
        };
        self.activities.insert(what.to_owned(), (text, Instant::now()));
    }

    /// Empty if there is nothing to say.
    pub fn line(&self) -> String {
        let fresh = self.activities.values().filter(|(_, heard)| heard.elapsed() < FRESH).map(|(text, _)| text.clone());
        let phase =
            self.phase.iter().map(|(name, began)| format!("{name}: running for {}", whole_seconds(began.elapsed())));
        plain(&phase.chain(fresh).collect::<Vec<_>>().join("  |  "))
    }
}
