//! Tells which reports must be read again.
//!
//! A file system's clock moves in steps, and two writes within one step may leave the same stamp. So an unchanged
//! stamp proves something only if the file was read at least one step after that stamp was first seen.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// The longest step of a clock whose times have fractions of a second.
pub const FINE_STEP: Duration = Duration::from_millis(25);
const COARSE_STEP: Duration = Duration::from_secs(2);

/// By the path at which the job sees the file.
#[derive(Default)]
pub struct Stamps(HashMap<String, Stamp>);

struct Stamp {
    text: String,
    /// From then on, a write changes the stamp.
    reliable_from: Instant,
    is_read: bool,
}

impl Stamps {
    /// Takes in the stamps that the files have now.
    pub fn update(&mut self, current: HashMap<String, String>) {
        self.0.retain(|path, stamp| current.get(path) == Some(&stamp.text));
        for (path, text) in current {
            let has_fraction = text.split_once('.').is_some_and(|(_, rest)| !rest.starts_with("000000"));
            let reliable_from = Instant::now() + if has_fraction { FINE_STEP } else { COARSE_STEP };
            self.0.entry(path).or_insert(Stamp { text, reliable_from, is_read: false });
        }
    }

    pub fn may_have_changed(&self, path: &str) -> bool {
        self.0.get(path).is_none_or(|stamp| !stamp.is_read)
    }

    pub fn note_read(&mut self, path: &str, began: Instant) {
        if let Some(stamp) = self.0.get_mut(path) {
            stamp.is_read = began >= stamp.reliable_from;
        }
    }
}
