//! Where each phase is in a run's log. The log itself cannot say, since a phase may print anything.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
};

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

const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ItemSection {
    version: u32,
    pub name: String,
    /// In bytes.
    pub start: u64,
    pub end: u64,
}

fn file_beside(log: &Path) -> PathBuf {
    log.with_file_name("items.jsonl")
}

impl ItemSection {
    pub fn new(name: String, start: u64, end: u64) -> Self {
        Self { version: VERSION, name, start, end }
    }

    pub fn all_beside(log: &Path) -> Vec<Self> {
        fs::read_to_string(file_beside(log)).unwrap_or_default().lines().flat_map(serde_json::from_str).collect()
    }

    pub fn append_beside(&self, log: &Path) -> io::Result<()> {
        File::options().append(true).create(true).open(file_beside(log))?.write_all(self.line().as_bytes())
    }

    pub fn replace_all_beside(log: &Path, sections: impl Iterator<Item = Self>) -> io::Result<()> {
        files::write_atomically(
            &file_beside(log),
            sections.map(|section| section.line()).collect::<String>().as_bytes(),
        )
    }

    fn line(&self) -> String {
        serde_json::to_string(self).expect("a section is plain data") + "\n"
    }
}
