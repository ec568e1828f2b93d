//! `jobrun logs --item`: one item's log, from the run's log or from where it is kept while the item runs.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
    time::Duration,
};

use crate::store::{
    home::Home,
    log_index::ItemSection,
    record::{Activity, RunningItem},
    records::Stored,
};

pub struct ItemLogReader<'a> {
    pub home: &'a Home,
    pub stored: &'a Stored,
    pub name: &'a str,
    pub follow: bool,
}

impl ItemLogReader<'_> {
    /// Returns whether the item has run, or is running.
    pub fn print(&self) -> io::Result<bool> {
        loop {
            let is_alive = self.is_alive();
            // In this order, an item that ends between the two looks is not missed.
            let running = self.running();
            let ended = self.ended_parts();
            if running.is_some() && running != self.running() {
                continue;
            }
            if ended.is_empty() && running.is_none() && self.follow && is_alive {
                std::thread::sleep(POLL);
                continue;
            }
            for part in &ended {
                copy(&File::open(self.stored.record.log())?, part.clone())?;
            }
            if let Some(running) = &running {
                self.print_running(running, ended.len())?;
            }
            return Ok(running.is_some() || !ended.is_empty());
        }
    }

    /// The names of all items that have a log.
    pub fn names(&self) -> Vec<String> {
        let running = Activity::read(&self.stored.record.directory).items.into_iter().map(|item| item.name);
        ItemSection::all_beside(&self.stored.record.log())
            .into_iter()
            .map(|section| section.name)
            .chain(running)
            .collect()
    }

    fn is_alive(&self) -> bool {
        self.home.is_alive(&self.stored.result.run) == Some(true)
    }

    fn running(&self) -> Option<RunningItem> {
        Activity::read(&self.stored.record.directory).items.into_iter().find(|item| item.name == self.name)
    }

    fn ended_parts(&self) -> Vec<Range<u64>> {
        let sections = ItemSection::all_beside(&self.stored.record.log()).into_iter();
        sections.filter(|section| section.name == self.name).map(|section| section.start..section.end).collect()
    }

    /// `part` says which of the item's parts this will be.
    fn print_running(&self, running: &RunningItem, part: usize) -> io::Result<()> {
        let log = self.stored.record.log();
        let path: &Path = running.spool.as_deref().unwrap_or(&log);
        // An open file can still be read after the run has deleted it.
        let Ok(file) = File::open(path) else {
            return self.ended_parts().get(part).map_or(Ok(()), |part| copy(&File::open(&log)?, part.clone()));
        };
        let mut position = running.start;
        loop {
            let goes_on = self.follow && self.is_alive() && self.running().as_ref() == Some(running);
            // The length comes first: the list of parts always covers what has been written.
            let mut end = file.metadata()?.len();
            if running.spool.is_none() {
                end = self.ended_parts().get(part).map_or(end, |part| part.end.min(end));
            }
            copy(&file, position..end)?;
            position = position.max(end);
            if !goes_on {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }
}

fn copy(mut file: &File, part: Range<u64>) -> io::Result<()> {
    file.seek(SeekFrom::Start(part.start))?;
    io::copy(&mut file.take(part.end.saturating_sub(part.start)), &mut io::stdout())?;
    io::Write::flush(&mut io::stdout())
}

pub const POLL: Duration = Duration::from_millis(100);
