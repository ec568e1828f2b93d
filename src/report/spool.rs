//! Keeps one script's part of the log aside, to be shown in one piece.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use super::{
    LogFile,
    text::{Style, Text},
};
use crate::{
    base::environment::Environment,
    model::event::{Event, Events, Listener},
};

pub struct Spool {
    /// What is sent here is kept.
    pub events: Events,
    kept: Arc<Mutex<Kept>>,
    path: PathBuf,
}

struct Kept {
    log: LogFile,
    text: Text,
}

impl Listener for Kept {
    fn on_event(&mut self, event: Event<'_>) {
        self.log.write(&self.text.render(event));
    }
}

impl Spool {
    /// Past `limit` bytes it keeps the head and the tail.
    pub fn create(path: PathBuf, limit: u64, like: &Events, environment: &Environment) -> io::Result<Self> {
        let kept = Arc::new(Mutex::new(Kept {
            log: LogFile::create(&path, limit)?,
            text: Text::new(Style::for_stdout(environment)),
        }));
        Ok(Self { events: Events::new(kept.clone(), like.secrets.clone()), kept, path })
    }

    /// Sends on all that was kept. That is done even if not all could be.
    pub fn flush_to(&self, events: &Events) -> io::Result<()> {
        let log = &mut self.kept.lock().unwrap().log;
        log.settle();
        events.replay(BufReader::with_capacity(256 << 10, File::open(&self.path)?))?;
        fs::remove_file(&self.path)?;
        log.error.take().map_or(Ok(()), Err)
    }
}
