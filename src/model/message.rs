//! What anyone may tell a run through the place where it runs: an engine, a cluster, or the board of its machine.

use super::{
    cancel::{self, Cancel},
    listener::Events,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Message {
    Cancel,
    /// A newer run has come into its concurrency group.
    Superseded,
    /// Another run has used one of its cards.
    Intruded,
}

impl Message {
    pub const ALL: [Self; 3] = [Self::Cancel, Self::Superseded, Self::Intruded];

    /// Runs of different releases read each other's.
    pub fn word(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Superseded => "superseded",
            Self::Intruded => "intruded",
        }
    }

    /// In a container, `keeper.sh` turns this signal into the word.
    pub fn signal(self) -> &'static str {
        match self {
            Self::Cancel => "USR1",
            Self::Superseded => "USR2",
            Self::Intruded => "WINCH",
        }
    }
}

/// Acts on the messages for one run.
#[derive(Clone)]
pub struct Inbox {
    pub cancel: Cancel,
    pub events: Events,
}

impl Inbox {
    /// `way` is what the word came through. One that is not a message's is ignored.
    pub fn receive(&self, word: &str, way: &str) {
        match Message::ALL.into_iter().find(|message| message.word() == word) {
            Some(Message::Cancel) => self.cancel.request(format!("cancelled through {way}, by jobrun cancel")),
            Some(Message::Superseded) => self.cancel.request(cancel::SUPERSEDED),
            Some(Message::Intruded) => self.events.warn(
                "another run has used a card that this run holds, and was stopped; that may have caused a failure here",
            ),
            None => {}
        }
    }
}
