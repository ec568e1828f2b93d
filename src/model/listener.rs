//! How events get from a run to whoever listens.
//!
//! Sending never waits. The listener works on another thread, so a slow disk cannot delay a cancel
//! or the release of a card.

use std::{io, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::{
    event::{Event, SourceEvent},
    output_search::OutputSearch,
    tail::Tail,
};
use crate::base::{MaskCommands, Masker, Secrets, Worker, unescape};

/// How far one stream of output may get ahead of the listener.
const MAX_QUEUED_BYTES: usize = 1 << 20;

/// Takes a run's events, in order. It may block.
pub trait Listener: Send + 'static {
    /// `time` is when the event was sent.
    fn on_event(&mut self, event: &Event, time: Timestamp);
}

/// Ignores every event.
pub struct NoListener;

impl Listener for NoListener {
    fn on_event(&mut self, _: &Event, _: Timestamp) {}
}

type Call = Box<dyn FnOnce(&mut dyn Listener) + Send>;

/// Where events are sent.
#[derive(Clone)]
pub struct Events {
    post: Arc<dyn Fn(Call) + Send + Sync>,
    pub secrets: Secrets,
}

impl Events {
    pub fn new<L: Listener>(listener: Worker<L>, secrets: Secrets) -> Self {
        Self { post: Arc::new(move |call| listener.post(|listener| call(listener))), secrets }
    }

    /// Events that nobody gets.
    pub fn ignored(secrets: Secrets) -> Self {
        Self { post: Arc::new(|call| call(&mut NoListener)), secrets }
    }

    pub fn send(&self, event: Event) {
        let time = Timestamp::now();
        (self.post)(Box::new(move |listener| listener.on_event(&event, time)));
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
    pub async fn replay(
        &self,
        play: impl FnOnce(&mut dyn Listener) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (sender, played) = oneshot::channel();
        (self.post)(Box::new(|listener| _ = sender.send(play(listener))));
        played.await.map_err(io::Error::other)?
    }

    /// Returns once the listener has had all that was sent so far.
    pub async fn flush(&self) {
        self.replay(|_| Ok(())).await.ok();
    }

    /// Opens a stream of output.
    pub fn output(&self) -> Output {
        Output {
            events: self.clone(),
            commands: MaskCommands::default(),
            masker: self.secrets.stream(),
            queued_bytes: 0,
            last_write: watch::Sender::new(Some(Instant::now())),
            tail: Tail::default(),
            search: OutputSearch::default(),
        }
    }

    /// Starts to count time that is spent in a queue for cards.
    pub fn card_wait(&self) -> CardWait {
        CardWait { events: self.clone(), began: Instant::now() }
    }
}

/// Sends [`Event::CardWaitEnded`] when it is dropped, so that a wait counts however it ends.
pub struct CardWait {
    events: Events,
    began: Instant,
}

impl Drop for CardWait {
    fn drop(&mut self) {
        self.events.send(Event::CardWaitEnded { waited: self.began.elapsed() });
    }
}

/// One stream of output, with a masker of its own.
pub struct Output {
    events: Events,
    commands: MaskCommands,
    masker: Masker,
    queued_bytes: usize,
    /// None while the writer is held up here, which is not its own silence.
    last_write: watch::Sender<Option<Instant>>,
    pub tail: Tail,
    pub search: OutputSearch,
}

impl Output {
    /// Resolves when nothing has been written for this long.
    pub fn silent_for(&self, limit: Duration) -> impl Future<Output = ()> + use<> {
        let last_write = self.last_write.subscribe();
        async move {
            loop {
                let end = last_write.borrow().unwrap_or_else(Instant::now) + limit;
                if end <= Instant::now() {
                    return;
                }
                tokio::time::sleep_until(end).await;
            }
        }
    }

    /// Waits if the listener is far behind. A caller that does this before each write keeps memory bounded.
    pub async fn wait_for_room(&mut self) {
        if self.queued_bytes > MAX_QUEUED_BYTES {
            self.last_write.send_replace(None);
            self.events.flush().await;
            self.last_write.send_replace(Some(Instant::now()));
            self.queued_bytes = 0;
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.last_write.send_replace(Some(Instant::now()));
        let (bytes, values) = self.commands.push(bytes);
        self.hide(values);
        let masked = self.masker.push(&bytes);
        self.send(masked);
    }

    /// Lets out what the masker was holding back.
    pub fn finish(&mut self) {
        let (bytes, values) = self.commands.finish();
        self.hide(values);
        let masked = [self.masker.push(&bytes), self.masker.finish()].concat();
        self.send(masked);
    }

    fn hide(&self, values: Vec<String>) {
        if values.is_empty() {
            return;
        }
        let meant = Vec::from_iter(values.iter().map(|value| unescape(value)));
        if !self.events.secrets.add(values.iter().chain(&meant).map(String::as_str)) {
            self.events.warn("there are too many values to mask, so further `::add-mask::` lines have no effect");
        }
        values.into_iter().for_each(|value| self.events.send(Event::MaskAdded(value)));
    }

    fn send(&mut self, masked: Vec<u8>) {
        if !masked.is_empty() {
            self.tail.push(&masked);
            self.search.push(&masked);
            // A piece of a few bytes still takes room in the queue.
            self.queued_bytes += masked.len().max(size_of::<Event>());
            self.events.send(Event::Output(masked.into()));
        }
    }
}
