//! Writes to stdout from a thread of its own, so that a slow or closed console holds nothing up.
//!
//! What the console has not taken yet waits in memory, and beyond that in a nameless file.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use tokio_util::sync::CancellationToken;

use super::{layout::bar, words};
use crate::{
    base::{show_duration, show_size, text::plain},
    model::Event,
};

const MAX_IN_MEMORY: usize = 8 << 20;
const PIECE: usize = 256 << 10;
const REDRAW: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
    drained: CancellationToken,
    /// Present on a terminal.
    live: Option<Mutex<Live>>,
    /// Held by whoever writes.
    screen: tokio::sync::Mutex<Screen>,
}

#[derive(Default)]
struct Screen {
    /// The live line that is below the output.
    shown: String,
    mid_line: bool,
}

impl Screen {
    /// A line that is too long is cut by the terminal, so that it can be erased.
    fn show(&mut self, line: String) {
        if line != self.shown && !self.mid_line {
            io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h\r").as_bytes()).ok();
            self.shown = line;
        }
    }
}

/// In order: `memory`, the file from `read` to `written`, and `latest`.
#[derive(Default)]
struct Backlog {
    memory: Vec<u8>,
    file: Option<File>,
    read: u64,
    written: u64,
    /// The newest bytes, once the file can take no more. The summary is among them.
    latest: VecDeque<u8>,
    dropped: u64,
    directory: PathBuf,
    max_in_file: u64,
    finished: bool,
    broken: bool,
}

impl Console {
    /// Writes to `sink`, and the live line to stderr. A backlog goes into `directory`, up to `max_in_file` bytes.
    pub fn open(sink: io::Result<Arc<File>>, has_live_line: bool, directory: PathBuf, max_in_file: u64) -> Self {
        let shared = Arc::new(Shared {
            backlog: Mutex::new(Backlog { directory, max_in_file, ..Backlog::default() }),
            changed: Condvar::new(),
            drained: CancellationToken::new(),
            live: has_live_line.then(Mutex::default),
            screen: Default::default(),
        });
        let console = Self(shared.clone());
        std::thread::spawn(move || {
            if sink.and_then(|sink| shared.write_until_finished(&sink)).is_err() {
                *shared.backlog.lock().unwrap() = Backlog { broken: true, ..Backlog::default() };
            }
            shared.drained.cancel();
        });
        console
    }

    pub fn write(&self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.0.backlog.lock().unwrap().push(bytes);
            self.0.changed.notify_one();
        }
    }

    /// Takes an event into the live line, if there is one. Returns whether that says all of it.
    pub fn shows_live(&self, event: &Event) -> bool {
        let Some(live) = &self.0.live else { return false };
        live.lock().unwrap().on_event(event);
        matches!(event, Event::Progress { .. })
    }

    /// Resolves when all has been written. Nothing more is until the guard is dropped.
    pub async fn step_aside(&self) -> impl Sized + '_ {
        loop {
            let mut screen = self.0.screen.lock().await;
            if self.0.backlog.lock().unwrap().is_empty() {
                screen.show(String::new());
                return screen;
            }
            drop(screen);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Resolves when all has been written, or the console is closed.
    pub async fn finish(&self) {
        self.0.backlog.lock().unwrap().finished = true;
        self.0.changed.notify_one();
        self.0.drained.cancelled().await;
    }
}

impl Shared {
    fn write_until_finished(&self, mut sink: &File) -> io::Result<()> {
        let mut piece = Vec::new();
        loop {
            let idle = |backlog: &mut Backlog| backlog.is_empty() && !backlog.finished;
            let (backlog, _) = self.changed.wait_timeout_while(self.backlog.lock().unwrap(), REDRAW, idle).unwrap();
            let is_over = backlog.finished && backlog.is_empty();
            drop(backlog);
            let mut screen = self.screen.blocking_lock();
            self.backlog.lock().unwrap().take(&mut piece)?;
            if is_over || !piece.is_empty() {
                screen.show(String::new());
            }
            if is_over && piece.is_empty() {
                return Ok(());
            }
            let mut rest = piece.as_slice();
            while !rest.is_empty() {
                match sink.write(rest) {
                    Ok(written) => rest = &rest[written..],
                    // Some CI agents hand down a pipe that does not block.
                    Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                    Err(error) => return Err(error),
                }
            }
            screen.mid_line = piece.last().map_or(screen.mid_line, |last| *last != b'\n');
            self.live.iter().for_each(|live| screen.show(live.lock().unwrap().line()));
        }
    }
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.written == 0 && self.latest.is_empty()
    }

    fn push(&mut self, bytes: &[u8]) {
        if self.broken {
            return;
        }
        if self.latest.is_empty() && self.written == 0 && self.memory.len() < MAX_IN_MEMORY {
            self.memory.extend_from_slice(bytes);
        } else if !self.latest.is_empty() || self.written >= self.max_in_file || self.spill(bytes).is_err() {
            self.latest.extend(bytes);
            self.dropped += self.latest.drain(..self.latest.len().saturating_sub(MAX_IN_MEMORY)).len() as u64;
        }
    }

    fn spill(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.directory)?),
        };
        file.write_all_at(bytes, self.written)?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    /// Replaces `piece` with the oldest bytes.
    fn take(&mut self, piece: &mut Vec<u8>) -> io::Result<()> {
        piece.clear();
        if !self.memory.is_empty() {
            std::mem::swap(piece, &mut self.memory);
        } else if let Some(file) = &self.file
            && self.written > 0
        {
            piece.resize(PIECE.min((self.written - self.read) as usize), 0);
            file.read_exact_at(piece, self.read)?;
            self.read += piece.len() as u64;
            if self.read == self.written {
                self.file = None;
                self.read = 0;
                self.written = 0;
            }
        } else {
            if self.dropped > 0 {
                let lost = show_size(std::mem::take(&mut self.dropped));
                piece.extend(format!("\n[jobrun: {lost} left out here, as the console fell too far behind]\n").bytes());
            }
            piece.extend(self.latest.drain(..));
        }
        Ok(())
    }
}

/// What has not been heard of for this long is over.
const FRESH: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Live {
    /// Downloads, pulls and queues: their text, and when that was heard.
    activities: IndexMap<String, (String, Instant)>,
    phase: Option<(String, Instant)>,
}

fn whole_seconds(duration: Duration) -> String {
    show_duration(Duration::from_secs(duration.as_secs()))
}

impl Live {
    pub fn on_event(&mut self, event: &Event) {
        match event {
            Event::Progress { what, done, total: Some(total) } => {
                let bar = bar(*done as f64 / *total as f64, 16);
                self.set_activity(what, format!("{what} {bar:░<16} {} of {}", show_size(*done), show_size(*total)));
            }
            Event::Progress { what, done, total: None } => {
                self.set_activity(what, format!("{what} {}", show_size(*done)))
            }
            Event::Waiting { what, so_far } => {
                self.set_activity("", format!("waiting for {}: {}", words::awaited(what), whole_seconds(*so_far)));
            }
            Event::PhaseStarted { name } => {
                *self = Self { phase: Some((name.clone(), Instant::now())), ..Self::default() }
            }
            Event::PhaseEnded { .. } | Event::Finished { .. } => *self = Self::default(),
            _ => {}
        }
    }

    fn set_activity(&mut self, key: &str, text: String) {
        self.activities.insert(key.to_owned(), (text, Instant::now()));
    }

    /// Empty if there is nothing to say.
    pub fn line(&self) -> String {
        let fresh = self.activities.values().filter(|(_, heard)| heard.elapsed() < FRESH).map(|(text, _)| text.clone());
        let phase =
            self.phase.iter().map(|(name, began)| format!("{name}: running for {}", whole_seconds(began.elapsed())));
        plain(&phase.chain(fresh).collect::<Vec<_>>().join("  |  "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(max_in_file: u64, text: &[u8]) -> Vec<u8> {
        let mut backlog = Backlog { directory: std::env::temp_dir(), max_in_file, ..Backlog::default() };
        text.chunks(1 << 20).for_each(|chunk| backlog.push(chunk));
        let mut all = Vec::new();
        let mut piece = Vec::new();
        while !backlog.is_empty() {
            backlog.take(&mut piece).unwrap();
            all.extend_from_slice(&piece);
        }
        all
    }

    #[test]
    fn a_backlog_keeps_its_order_and_past_its_limit_its_end() {
        let text: Vec<u8> = (0..20u8).flat_map(|byte| vec![byte; 1 << 20]).collect();
        assert!(through(1 << 30, &text) == text);
        let notice = b"\n[jobrun: 3 MiB left out here, as the console fell too far behind]\n";
        assert!(through(1 << 20, &text) == [&text[..9 << 20], notice, &text[12 << 20..]].concat());
    }
}
