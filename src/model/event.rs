//! All that a run has to say. Reports are made from these and nothing else.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{outcome::Status, result::RunResult, tail::Tail};
use crate::base::mask::{Masker, Secrets};

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    Note(&'a str),
    Warning(&'a str),
    /// How far a download or a pull has come.
    Progress {
        what: &'a str,
        done: u64,
        total: Option<u64>,
    },
    /// Repeated for as long as the run stands in a queue.
    Waiting {
        what: &'a str,
        so_far: Duration,
    },
    PhaseStarted {
        name: &'a str,
    },
    /// What a phase wrote, in pieces that are neither lines nor whole characters.
    Output(&'a [u8]),
    PhaseEnded {
        name: &'a str,
        status: Status,
        took: Duration,
    },
    /// `summary` is the Markdown that the phases wrote.
    Finished {
        result: &'a RunResult,
        summary: &'a str,
        log: &'a std::path::Path,
    },
}

/// Takes events. It must return quickly: a phase's output is read no faster than it is taken.
pub trait Listener: Send {
    fn on_event(&mut self, event: Event<'_>);
}

/// Hears nothing.
impl Listener for () {
    fn on_event(&mut self, _: Event<'_>) {}
}

/// Where events are sent. Text is masked on its way in.
#[derive(Clone)]
pub struct Events {
    listener: Arc<Mutex<dyn Listener>>,
    pub secrets: Secrets,
}

impl Events {
    pub fn new(listener: Arc<Mutex<dyn Listener>>, secrets: Secrets) -> Self {
        Self { listener, secrets }
    }

    /// Sends an event whose text is masked already, or comes from the job file.
    pub fn send(&self, event: Event<'_>) {
        self.listener.lock().unwrap().on_event(event);
    }

    pub fn note(&self, text: impl AsRef<str>) {
        self.send(Event::Note(&self.secrets.mask(text.as_ref())));
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.send(Event::Warning(&self.secrets.mask(text.as_ref())));
    }

    pub fn progress(&self, what: &str, done: u64, total: Option<u64>) {
        self.send(Event::Progress { what: &self.secrets.mask(what), done, total });
    }

    pub fn waiting(&self, what: &str, so_far: Duration) {
        self.send(Event::Waiting { what, so_far });
    }

    /// Passes on output that is masked already, with nothing else in between.
    pub fn replay(&self, mut output: impl io::BufRead) -> io::Result<()> {
        let mut listener = self.listener.lock().unwrap();
        while let bytes @ [_, ..] = output.fill_buf()? {
            listener.on_event(Event::Output(bytes));
            let length = bytes.len();
            output.consume(length);
        }
        Ok(())
    }

    /// Opens a stream of output.
    pub fn output(&self) -> Output {
        Output { events: self.clone(), masker: self.secrets.stream(), tail: Tail::default() }
    }
}

/// One stream of output, with a masker of its own.
pub struct Output {
    events: Events,
    masker: Masker,
    pub tail: Tail,
}

impl Output {
    pub fn write(&mut self, bytes: &[u8]) {
        let masked = self.masker.push(bytes);
        self.send(&masked);
    }

    fn send(&mut self, masked: &[u8]) {
        self.tail.push(masked);
        self.events.send(Event::Output(masked));
    }

    /// Lets out what the masker was holding back.
    pub fn flush(&mut self) {
        let masked = self.masker.finish();
        self.send(&masked);
    }
}
