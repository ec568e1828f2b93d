//! The line at the bottom of a terminal that says what the run is doing just now.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::{text::bar, words};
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
    pub fn on_event(&mut self, event: &Event) {
        match event {
            Event::Progress { what, done, total: Some(total) } => {
                let bar = bar(*done as f64 / *total as f64, 16);
                self.set_activity(what, format!("{what} {bar:░<16} {} of {}", show_size(*done), show_size(*total)));
            }
            Event::Progress { what, done, total: None } => {
                self.set_activity(what, format!("{what} {}", show_size(*done)))
            }
            Event::Waiting { what, so_far } => {
                self.set_activity("", format!("waiting for {}: {}", words::awaited(what), whole_seconds(*so_far)));
            }
            Event::PhaseStarted { name } => {
                *self = Self { phase: Some((name.clone(), Instant::now())), ..Self::default() }
            }
            Event::PhaseEnded { .. } | Event::Finished { .. } => *self = Self::default(),
            _ => {}
        }
    }

    fn set_activity(&mut self, key: &str, text: String) {
        self.activities.insert(key.to_owned(), (text, Instant::now()));
    }

    /// Empty if there is nothing to say.
    pub fn line(&self) -> String {
        let fresh = self.activities.values().filter(|(_, heard)| heard.elapsed() < FRESH).map(|(text, _)| text.clone());
        let phase =
            self.phase.iter().map(|(name, began)| format!("{name}: running for {}", whole_seconds(began.elapsed())));
        plain(&phase.chain(fresh).collect::<Vec<_>>().join("  |  "))
    }
}
