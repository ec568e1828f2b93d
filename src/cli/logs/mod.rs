//! `jobrun logs`.

mod item;

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

use item::{ItemLogReader, POLL};

use crate::{
    base::input::Invalid,
    store::{home::Home, log_index::LogIndex},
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
    #[arg(long, value_name = "NAME", conflicts_with = "phase")]
    item: Option<String>,
}

/// Prints what is wanted of the log after `from`, and gives its length.
fn print(log: &Path, from: u64, phase: Option<&str>) -> io::Result<u64> {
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
