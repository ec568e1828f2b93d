//! How events get from a run to whoever listens.

use std::{
    io,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;

use super::{
    event::{Event, SourceEvent},
    tail::Tail,
};
use crate::base::mask::{Masker, Secrets};

pub trait Listener: Send {
    /// `time` is when the event was sent.
    fn on_event(&mut self, event: &Event, time: Timestamp);
}

/// Ignores every event.
pub struct NoListener;

impl Listener for NoListener {
    fn on_event(&mut self, _: &Event, _: Timestamp) {}
}

/// Where events are sent.
#[derive(Clone)]
pub struct Events {
    listener: Arc<Mutex<dyn Listener>>,
    pub secrets: Secrets,
}

impl Events {
    pub fn new(listener: Arc<Mutex<dyn Listener>>, secrets: Secrets) -> Self {
        Self { listener, secrets }
    }

    /// Events that nobody gets.
    pub fn ignored(secrets: Secrets) -> Self {
        Self::new(Arc::new(Mutex::new(NoListener)), secrets)
    }

    pub fn send(&self, event: Event) {
        self.listener.lock().unwrap().on_event(&event, Timestamp::now());
    }

    pub fn note(&self, text: impl Into<String>) {
        self.send(Event::Note(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.send(Event::Warning(text.into()));
    }

    pub fn source(&self, name: &str, event: SourceEvent) {
        self.send(Event::Source { name: name.to_owned(), event });
    }

    /// Lets `play` give the listener events that were kept aside, with no others in between.
    pub fn replay(&self, play: impl FnOnce(&mut dyn Listener) -> io::Result<()>) -> io::Result<()> {
        play(&mut *self.listener.lock().unwrap())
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
        self.send(masked);
    }

    /// Lets out what the masker was holding back.
    pub fn flush(&mut self) {
        let masked = self.masker.finish();
        self.send(masked);
    }

    fn send(&mut self, masked: Vec<u8>) {
        if !masked.is_empty() {
            self.tail.push(&masked);
            self.events.send(Event::Output(masked.into()));
        }
    }
}
