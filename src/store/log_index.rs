//! Where each phase is in a run's log. The log itself cannot say, since a phase may print anything.

use std::{fs, io, ops::Range, path::Path};

use serde::{Deserialize, Serialize};

use crate::base::files;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogIndex {
    version: u32,
    pub phases: Vec<Section>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Section {
    pub name: String,
    /// In bytes.
    pub start: u64,
    pub end: Option<u64>,
}

impl Section {
    pub fn within(&self, length: u64) -> Range<u64> {
        self.start.min(length)..self.end.unwrap_or(length).min(length)
    }
}

impl Default for LogIndex {
    fn default() -> Self {
        Self { version: 1, phases: Vec::new() }
    }
}

impl LogIndex {
    /// A run that reached no phase has none.
    pub fn beside(log: &Path) -> Self {
        fs::read(log.with_extension("json"))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    /// `place` says where a byte that was written is in the file now.
    pub fn save_beside(&self, log: &Path, place: impl Fn(u64) -> u64) -> io::Result<()> {
        let mut moved = self.clone();
        moved
            .phases
            .iter_mut()
            .for_each(|phase| (phase.start, phase.end) = (place(phase.start), phase.end.map(&place)));
        files::write_atomically(&log.with_extension("json"), &serde_json::to_vec(&moved)?)
    }
}
