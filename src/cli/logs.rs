//! `jobrun logs`, for a run, a phase or one item.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
    time::Duration,
};

use super::inputs::any_bytes;
use crate::{
    base::{Invalid, files},
    store::{
        ItemSection, LogIndex, Stored,
        home::Home,
        record::{Activity, RunningItem},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run's id, its beginning, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Only this phase's part
    #[arg(long, value_name = "NAME")]
    phase: Option<String>,
    /// Only this item's part; with --follow, until the item ends
    #[arg(long, value_name = "NAME", value_parser = any_bytes(), conflicts_with = "phase")]
    item: Option<String>,
}

/// Prints what is wanted of the log after `from`, and gives its length.
fn print(log: &Path, from: u64, phase: Option<&str>) -> io::Result<u64> {
    files::forget_cached_metadata(log);
    let mut file = File::open(log)?;
    // The length comes first: the index always covers what has been written.
    let length = file.metadata()?.len();
    let sections = LogIndex::beside(log).phases.into_iter().filter(|section| Some(&*section.name) == phase);
    for range in sections.map(|section| section.within(length)).chain(phase.is_none().then_some(0..length)) {
        let start = file.seek(SeekFrom::Start(range.start.max(from)))?;
        io::copy(&mut (&file).take(range.end.saturating_sub(start)), &mut io::stdout())?;
    }
    io::stdout().flush().map(|()| length)
}

fn print_item(reader: &ItemLogReader) -> Result<u8, Invalid> {
    let ItemLogReader { stored, name, .. } = reader;
    match reader.print() {
        Ok(false) => {
            let error = Invalid::new(format!("run {} has not run an item `{name}`", stored.result.run));
            Err(error.suggest(name, reader.names().iter().map(String::as_str)))
        }
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Invalid::new(format!("cannot read {}: {error}", stored.record.log().display())))
        }
        _ => Ok(0),
    }
}

pub fn execute(arguments: &Arguments, home: &Home) -> Result<u8, Invalid> {
    let stored = home.find_stored(&arguments.run)?;
    if let Some(name) = &arguments.item {
        return print_item(&ItemLogReader { home, stored: &stored, name, follow: arguments.follow });
    }
    let phase = arguments.phase.as_deref();
    let mut printed = 0;
    let log = stored.record.log();
    let run = &stored.result.run;
    loop {
        let goes_on = arguments.follow && home.is_alive(run) == Some(true);
        printed = match print(&log, printed, phase) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            // A run that has just begun.
            Err(error) if error.kind() == io::ErrorKind::NotFound && goes_on => 0,
            length => length.map_err(|error| Invalid::new(format!("cannot read {}: {error}", log.display())))?,
        };
        if !goes_on {
            break;
        }
        std::thread::sleep(POLL);
    }
    let sections = LogIndex::beside(&log).phases;
    let names = || sections.iter().map(|section| section.name.as_str());
    match phase.filter(|phase| !names().any(|name| name == *phase)) {
        Some(phase) => Err(Invalid::new(format!("run {run} has not run a phase `{phase}`")).suggest(phase, names())),
        None => Ok(0),
    }
}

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
