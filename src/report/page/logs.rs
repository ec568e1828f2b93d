//! A run's log as its page needs it: in sections, and where each script's output is. It is never read whole.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::{
    base::show_size,
    model::{RunResult, Status, as_shown},
    store::{ItemSection, LogIndex},
};

/// For the whole page, which a browser must be able to search.
const MAX_BYTES: u64 = 8 << 20;
/// The same for a page that comes over the network, and has the whole log beside it.
const MAX_PUBLISHED_BYTES: u64 = 1 << 20;
/// A longer section stays folded, since a browser is slow to lay it out.
const MAX_OPEN_BYTES: usize = 128 << 10;
/// How much of a line a link may quote.
const MAX_QUOTE_BYTES: u64 = 1 << 10;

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

/// A phase's output, or what jobrun wrote between two phases.
#[derive(Serialize)]
pub struct Part {
    title: String,
    text: String,
    /// Whether it is unfolded at first.
    open: bool,
}

pub struct LogReader<'a> {
    log: &'a PageLog,
    file: File,
    length: u64,
}

impl<'a> LogReader<'a> {
    pub fn open(log: &'a PageLog) -> io::Result<Self> {
        let file = File::open(&log.path)?;
        let length = file.metadata()?.len();
        Ok(Self { log, file, length })
    }

    /// As a terminal would have left it.
    fn text(&self, range: Range<u64>) -> io::Result<String> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(as_shown(&bytes).join("\n"))
    }

    pub fn end_of(&self, range: &Range<u64>, max_bytes: u64) -> io::Result<String> {
        self.text(range.start.max(range.end.saturating_sub(max_bytes))..range.end)
    }

    /// Past `max_bytes`, the beginning and the end.
    fn excerpt(&self, range: Range<u64>, max_bytes: u64) -> io::Result<String> {
        let Some(over) = (range.end - range.start).checked_sub(max_bytes + 1) else { return self.text(range) };
        let head = self.text(range.start..range.start + max_bytes / 4)?;
        let tail = self.end_of(&range, max_bytes * 3 / 4)?;
        let place = if self.log.pieces.is_empty() { "`jobrun logs`" } else { "the whole log" };
        Ok(format!("{head}\n[{} left out of this page; {place} has it]\n{tail}", show_size(over + 1)))
    }

    pub fn parts(&self, result: &RunResult) -> io::Result<Vec<Part>> {
        let mut ranges = Vec::new();
        let mut at = 0;
        for phase in &self.log.index.phases {
            let range = phase.within(self.length);
            ranges.extend([(None, at..range.start), (Some(phase.name.as_str()), range.clone())]);
            at = range.end;
        }
        ranges.push((None, at..self.length));
        ranges.retain(|(_, range)| !range.is_empty());

        let max_bytes = if self.log.pieces.is_empty() { MAX_BYTES } else { MAX_PUBLISHED_BYTES };
        let large = ranges.iter().filter(|(_, range)| range.end - range.start > max_bytes / 256).count().max(1);
        let share = if self.length <= max_bytes { max_bytes } else { max_bytes / large as u64 };
        let went_wrong =
            |name: &str| result.phases.iter().any(|phase| phase.name == name && phase.status != Status::Passed);
        let part = |(name, range): (Option<&str>, Range<u64>)| {
            let text = self.excerpt(range, share)?;
            let open = name.is_some_and(went_wrong) && text.len() <= MAX_OPEN_BYTES;
            Ok(Part { title: name.unwrap_or("jobrun").into(), text, open })
        };
        ranges.into_iter().map(part).collect()
    }

    /// Where the output of a phase is, or that of one of its items, in the last attempt that ran the phase.
    pub fn output_of(&self, phase: &str, item: Option<&str>) -> Option<Range<u64>> {
        let whole = self.log.index.phases.iter().rfind(|section| section.name == phase)?.within(self.length);
        let is_it = |section: &&ItemSection| {
            Some(section.name.as_str()) == item && whole.start <= section.start && section.end <= whole.end
        };
        Some(self.log.items.iter().rfind(is_it).map_or(whole.clone(), |section| section.start..section.end))
    }

    /// The name of the log's piece, if it has just one.
    pub fn only_piece(&self) -> Option<String> {
        let [only] = &self.log.pieces[..] else { return None };
        Some(only.name.clone())
    }

    /// Leads to the piece in which this output ends. It quotes the last line, so that a browser scrolls there.
    pub fn link_to(&self, output: &Range<u64>) -> io::Result<Option<String>> {
        let last_byte = output.end.saturating_sub(1).max(output.start);
        let Some(piece) = self.log.pieces.iter().find(|piece| piece.bytes.contains(&last_byte)) else {
            return Ok(None);
        };
        let end = self.end_of(&(output.start.max(piece.bytes.start)..output.end), MAX_QUOTE_BYTES)?;
        let quote = utf8_percent_encode(end.lines().last().unwrap_or_default().trim(), NON_ALPHANUMERIC);
        Ok(Some(format!("{}#:~:text={quote}", piece.name)))
    }
}
