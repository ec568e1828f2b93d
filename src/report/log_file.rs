//! A run's log file, which keeps its head and its tail when it grows past the limit.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use crate::{
    base::{SecretOverwriter, Secrets, show_size},
    model::Event,
    store::{ItemSection, LogIndex, Section},
};

const MAX_TAIL_BYTES: u64 = 8 << 20;

pub struct LogFile {
    file: File,
    path: PathBuf,
    index: LogIndex,
    /// With positions among all bytes that were given.
    items: Vec<ItemSection>,
    /// Where the part of the latest item begins.
    item_start: u64,
    limit: u64,
    /// All that was given, whether or not it was written.
    total: u64,
    /// The last bytes, gathered only once the limit is near.
    tail: VecDeque<u8>,
    /// The first write that failed. None is tried after it, so the file has no gap.
    pub error: Option<io::Error>,
}

impl LogFile {
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        let file = File::options().append(true).create_new(true).open(path)?;
        Ok(Self {
            file,
            path: path.to_owned(),
            index: LogIndex::default(),
            items: Vec::new(),
            item_start: 0,
            limit,
            total: 0,
            tail: VecDeque::new(),
            error: None,
        })
    }

    fn tail_size(&self) -> u64 {
        (self.limit / 2).min(MAX_TAIL_BYTES)
    }

    fn head_size(&self) -> u64 {
        self.limit - self.tail_size()
    }

    pub fn is_over_limit(&self) -> bool {
        self.total > self.limit
    }

    /// How many bytes it was given, whether or not it has kept them.
    pub fn length(&self) -> u64 {
        self.total
    }

    /// Writes an event's text, and notes where each phase and item is.
    pub fn record(&mut self, event: &Event, text: &[u8]) {
        match event {
            Event::ItemLogOpened { spool: None, .. } | Event::ItemLogStarted { .. } => self.item_start = self.total,
            Event::ItemEnded { name, .. } => {
                let section = ItemSection::new(name.clone(), self.item_start, self.total + text.len() as u64);
                section.append_beside(&self.path).ok();
                self.items.push(section);
            }
            _ => {}
        }
        match (event, self.index.phases.last_mut()) {
            (Event::PhaseStarted { name }, _) => {
                self.index.phases.push(Section { name: name.to_owned(), start: self.total, end: None })
            }
            (Event::PhaseEnded { .. }, Some(phase)) => phase.end = Some(self.total + text.len() as u64),
            _ => return self.write(text),
        }
        self.index.save_beside(&self.path, |at| at).ok();
        self.write(text);
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let room = self.limit.saturating_sub(self.total).min(bytes.len() as u64);
        if self.error.is_none() {
            self.error = self.file.write_all(&bytes[..room as usize]).err();
        }
        self.total += bytes.len() as u64;
        if self.total > self.head_size() {
            self.tail.extend(bytes);
            self.tail.drain(..self.tail.len().saturating_sub(self.tail_size() as usize));
        }
    }

    /// Puts the tail in place of what came before it. It may be called again after more writes.
    pub fn settle(&mut self) {
        if !self.is_over_limit() || self.error.is_some() {
            return;
        }
        let notice = self.truncation_notice();
        let parts = [notice.as_bytes(), self.tail.as_slices().0, self.tail.as_slices().1];
        let truncated = self.file.set_len(self.head_size());
        self.error = truncated.and_then(|()| parts.iter().try_for_each(|part| self.file.write_all(part))).err();
        if !self.items.is_empty() {
            let moved = |item: &ItemSection| {
                ItemSection::new(item.name.clone(), self.position_in_file(item.start), self.position_in_file(item.end))
            };
            ItemSection::replace_all_beside(&self.path, self.items.iter().map(moved)).ok();
        }
        if !self.index.phases.is_empty() {
            self.index.save_beside(&self.path, |position| self.position_in_file(position)).ok();
        }
    }

    /// Overwrites these secrets in all that the file has now. Nothing moves.
    pub fn overwrite(&self, secrets: &Secrets) -> io::Result<()> {
        let mut reader = BufReader::new(File::open(&self.path)?);
        let mut overwriter = SecretOverwriter::new(File::options().write(true).open(&self.path)?, secrets.clone());
        while let block @ [_, ..] = reader.fill_buf()? {
            let length = block.len();
            overwriter.push(block)?;
            reader.consume(length);
        }
        overwriter.finish().map(drop)
    }

    /// Where the byte with this position among all that were given is, once the file is settled.
    pub fn position_in_file(&self, position: u64) -> u64 {
        if !self.is_over_limit() {
            return position;
        }
        match position.checked_sub(self.total - self.tail.len() as u64) {
            Some(into_tail) => self.head_size() + self.truncation_notice().len() as u64 + into_tail,
            None => position.min(self.head_size()),
        }
    }

    fn truncation_notice(&self) -> String {
        let lost = show_size(self.total - self.limit);
        format!("\n[jobrun: the log is truncated here: {lost} left out, as limits.log is {}]\n", show_size(self.limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(text: &str, piece: usize) -> String {
        let directory = tempfile::tempdir().unwrap();
        let mut log = LogFile::create(&directory.path().join("log"), 10).unwrap();
        text.as_bytes().chunks(piece).for_each(|piece| log.write(piece));
        log.settle();
        std::fs::read_to_string(directory.path().join("log")).unwrap()
    }

    #[test]
    fn a_log_is_whole_up_to_the_limit_and_keeps_both_ends_past_it() {
        for piece in 1..30 {
            assert_eq!(logged("0123456789", piece), "0123456789");
            assert_eq!(
                logged("abcdefghijklmnopqrstuvwxyz", piece),
                "abcde\n[jobrun: the log is truncated here: 16 B left out, as limits.log is 10 B]\nvwxyz"
            );
        }
    }
}
