//! A run's log in sections, as a terminal would have left it.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{
    base::show_size,
    model::{RunResult, Status, as_shown},
    store::{ItemSection, LogIndex},
};

/// For the whole page, which a browser must be able to search.
const MAX_BYTES: u64 = 8 << 20;

/// A run's log, and where things are in it.
pub struct PageLog {
    pub path: PathBuf,
    pub index: LogIndex,
    pub items: Vec<ItemSection>,
    /// Empty unless the log is published beside the page.
    pub pieces: Vec<LogPiece>,
}

/// A file beside the page that has a part of the log.
pub struct LogPiece {
    pub name: String,
    /// Where that part is in the log.
    pub bytes: Range<u64>,
}

impl PageLog {
    /// With the indexes that lie beside the file, and no pieces.
    pub fn at(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            index: LogIndex::beside(path),
            items: ItemSection::all_beside(path),
            pieces: Vec::new(),
        }
    }
}

#[derive(Serialize)]
pub struct Part {
    title: String,
    text: String,
    /// Whether it is unfolded at first.
    open: bool,
}

/// Past `max_bytes`, the beginning and the end.
fn read(log: &File, range: Range<u64>, max_bytes: u64) -> io::Result<String> {
    let text = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        log.read_exact_at(&mut bytes, range.start).map(|()| as_shown(&bytes).join("\n"))
    };
    let Some(over) = (range.end - range.start).checked_sub(max_bytes + 1) else { return text(range) };
    let head = text(range.start..range.start + max_bytes / 4)?;
    let tail = text(range.end - max_bytes * 3 / 4..range.end)?;
    Ok(format!("{head}\n[{} left out of this page; `jobrun logs` has it]\n{tail}", show_size(over + 1)))
}

pub fn of(source: &PageLog, result: &RunResult) -> io::Result<Vec<Part>> {
    let log = File::open(&source.path)?;
    let length = log.metadata()?.len();
    let mut ranges = Vec::new();
    let mut at = 0;
    for phase in source.index.phases.iter().cloned() {
        let range = phase.within(length);
        ranges.extend([(None, at..range.start), (Some(phase.name), range.clone())]);
        at = range.end;
    }
    ranges.push((None, at..length));
    ranges.retain(|(_, range)| !range.is_empty());
    let large = ranges.iter().filter(|(_, range)| range.end - range.start > MAX_BYTES / 256).count().max(1);
    let went_wrong =
        |name: &String| result.phases.iter().any(|phase| phase.name == *name && phase.status != Status::Passed);
    let part = |(name, range): (Option<String>, Range<u64>)| {
        let text = read(&log, range, MAX_BYTES / large as u64)?;
        Ok(Part { open: name.as_ref().is_some_and(went_wrong), title: name.unwrap_or("jobrun".into()), text })
    };
    ranges.into_iter().map(part).collect()
}
