//! Where each item is in a run's log. `items.jsonl` gets a line whenever an item's part ends.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::base::files;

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
