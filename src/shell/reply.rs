//! Reads what a script answers: fields, each ended by a delimiter that no output will hold by chance.

use std::collections::VecDeque;

use memchr::memmem::Finder;

use super::{
    process::{Chunk, Process},
    program::Program,
};
use crate::base::raw;

/// The last field of a list.
const END_OF_LIST: &[u8] = b"\x02end";

pub struct Reply {
    process: Process,
    delimiter: Delimiter,
    /// Bytes, or None for the end of a field.
    pending: VecDeque<Option<Vec<u8>>>,
}

#[derive(Debug, PartialEq)]
pub enum ReplyError {
    /// The output ended before the script did.
    BrokeOff,
    TooLong,
}

impl Reply {
    /// `shell` must be waiting for its program.
    pub async fn to(program: Program, shell: Process) -> Self {
        let delimiter = Delimiter::random();
        let process = shell.run(&Program::new().set("delimiter", delimiter.word()).and(program)).await;
        Self { process, delimiter, pending: VecDeque::new() }
    }

    /// The next bytes of the current field. None at its end, after which the next field begins.
    pub async fn bytes(&mut self) -> Result<Option<Vec<u8>>, ReplyError> {
        loop {
            if let Some(next) = self.pending.pop_front() {
                return Ok(next);
            }
            if let Chunk::Stdout(chunk) = self.process.next_chunk().await.ok_or(ReplyError::BrokeOff)? {
                self.delimiter.push(&chunk, |piece| match piece {
                    Piece::Bytes([]) => {}
                    Piece::Bytes(bytes) => self.pending.push_back(Some(bytes.to_vec())),
                    Piece::Marker => self.pending.push_back(None),
                });
            }
        }
    }

    /// The rest of the current field. None if that is too long, in which case it is skipped.
    pub async fn field(&mut self, max_bytes: usize) -> Result<Option<Vec<u8>>, ReplyError> {
        let mut field = Some(Vec::new());
        while let Some(bytes) = self.bytes().await? {
            field.iter_mut().for_each(|field| field.extend(&bytes));
            field.take_if(|field| field.len() > max_bytes);
        }
        Ok(field)
    }

    /// A field that the script keeps short, such as an exit code.
    pub async fn text(&mut self) -> Result<String, ReplyError> {
        Ok(raw::to_text(&self.field(64 << 20).await?.ok_or(ReplyError::TooLong)?))
    }

    /// The fields of a list, which the script ends with the field `\002end`.
    pub async fn list(&mut self, mut max_bytes: usize) -> Result<Vec<Vec<u8>>, ReplyError> {
        let mut fields = Vec::new();
        loop {
            let field = self.field(max_bytes).await?.ok_or(ReplyError::TooLong)?;
            if field == END_OF_LIST {
                return Ok(fields);
            }
            max_bytes = max_bytes.saturating_sub(field.len() + size_of::<Vec<u8>>());
            fields.push(field);
        }
    }
}

pub struct Delimiter {
    word: String,
    finder: Finder<'static>,
    held: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Bytes(&'a [u8]),
    Marker,
}

impl Delimiter {
    pub fn random() -> Self {
        Self::of(format!("jobrun-{:032x}", fastrand::u128(..)))
    }

    // The marker starts with a byte that text never ends in, so output is not held back for it.
    fn of(word: String) -> Self {
        Self { finder: Finder::new(&format!("\x01{word}")).into_owned(), word, held: Vec::new() }
    }

    /// A script writes the marker with `printf '\001%s' WORD`.
    pub fn word(&self) -> &str {
        &self.word
    }

    pub fn push(&mut self, chunk: &[u8], mut take: impl FnMut(Piece)) {
        let marker = self.finder.needle();
        let mut joined = std::mem::take(&mut self.held);
        let mut rest = chunk;
        if !joined.is_empty() {
            joined.extend_from_slice(chunk);
            rest = &joined;
        }
        while let Some(at) = self.finder.find(rest) {
            take(Piece::Bytes(&rest[..at]));
            take(Piece::Marker);
            rest = &rest[at + marker.len()..];
        }
        let undecided =
            (rest.len().saturating_sub(marker.len())..rest.len()).find(|&at| marker.starts_with(&rest[at..]));
        let (decided, undecided) = rest.split_at(undecided.unwrap_or(rest.len()));
        take(Piece::Bytes(decided));
        self.held = undecided.to_vec();
    }

    /// Cuts a whole text into the fields before each marker. What follows the last is dropped.
    pub fn fields<'a>(&self, mut text: &'a [u8]) -> Vec<&'a [u8]> {
        let mut fields = Vec::new();
        while let Some(at) = self.finder.find(text) {
            fields.push(&text[..at]);
            text = &text[at + self.finder.needle().len()..];
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_found_wherever_the_stream_is_cut() {
        let text = b"a\x01b\x01wo\x01word\x01\x01wordc";
        for at in 0..text.len() {
            let mut delimiter = Delimiter::of("word".into());
            let mut seen = Vec::<u8>::new();
            for chunk in [&text[..at], &text[at..]] {
                delimiter.push(chunk, |piece| seen.extend(if let Piece::Bytes(bytes) = piece { bytes } else { b"|" }));
            }
            assert_eq!(seen, b"a\x01b\x01wo|\x01|c");
        }
    }
}
