//! Decompression, chosen by the first bytes: an archive's name says nothing.

use std::{
    io::{self, BufReader, Cursor, Read},
    sync::mpsc,
    thread::Scope,
};

use crate::model::{Fault, FaultKind};

const CHUNK: u64 = 256 << 10;
const CHUNKS_AHEAD: usize = 16;
const BLOCK: u64 = 512;

/// Decompresses on a thread of its own, and gives the plain tar.
pub fn in_background<'scope>(
    scope: &'scope Scope<'scope, '_>,
    input: impl Read + Send + 'scope,
) -> Result<impl Read + 'scope, ArchiveError> {
    let (head, input) = peek(input)?;
    let mut decoder = decoder(&head, input).map_err(ArchiveError::reading)?;
    let (sender, receiver) = mpsc::sync_channel(CHUNKS_AHEAD);
    scope.spawn(move || {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK as usize);
            let read = decoder.by_ref().take(CHUNK).read_to_end(&mut chunk);
            let more = matches!(read, Ok(1..));
            if sender.send(read.map(|_| chunk)).is_err() || !more {
                break;
            }
        }
    });
    let (head, plain) = peek(Chunks { receiver, current: Cursor::default() })?;
    if !is_tar(&head) {
        return Err(ArchiveError::NotAnArchive(beginning(&head)));
    }
    Ok(plain)
}

/// For a message. A line is shown whole or not at all, since a part of a secret cannot be masked.
fn beginning(head: &[u8]) -> String {
    let line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match str::from_utf8(line.trim_ascii()).ok().filter(|text| !text.contains(char::is_control)) {
        Some(text) if line.len() < BLOCK as usize => format!("\"{text}\""),
        Some(_) => "a long line of text".into(),
        None => format!("\"{}\"", head[..head.len().min(4)].escape_ascii()),
    }
}

/// The first block, and all of the input again.
fn peek<R: Read>(mut input: R) -> Result<(Vec<u8>, impl Read), ArchiveError> {
    let mut head = Vec::new();
    input.by_ref().take(BLOCK).read_to_end(&mut head).map_err(ArchiveError::reading)?;
    if head.is_empty() {
        return Err(ArchiveError::Empty);
    }
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

fn decoder<'a>(head: &[u8], input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let input = BufReader::with_capacity(128 << 10, input);
    Ok(match head {
        // pzstd starts with a skippable frame, for which there are sixteen magic numbers.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(flate2::bufread::GzDecoder::new(input)))),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input)),
        _ => Box::new(input),
    })
}

/// Reads every member of a gzip file. bsdtar pads what it writes to a pipe with zeros, which end it.
struct Gzip<R>(Option<flate2::bufread::GzDecoder<R>>);

impl<R: io::BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(buffer)? {
                0 if !buffer.is_empty() => {}
                read => return Ok(read),
            }
            let more = member.get_mut().fill_buf()?.first().is_some_and(|&byte| byte != 0);
            self.0 = match self.0.take() {
                Some(member) if more => Some(flate2::bufread::GzDecoder::new(member.into_inner())),
                _ => None,
            };
        }
        Ok(0)
    }
}

/// Old archives have no magic, but every header has a checksum field of octal digits.
fn is_tar(head: &[u8]) -> bool {
    let has_magic = head.get(257..262) == Some(b"ustar");
    has_magic
        || head.len() == BLOCK as usize && head[148..156].iter().all(|byte| matches!(byte, b'0'..=b'7' | b' ' | 0))
}

/// Reads what the decoding thread sends.
struct Chunks {
    receiver: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.receiver.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.current.read(buffer)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive is empty")]
    Empty,
    #[error("this is not a tar archive, plain or compressed with zstd, gzip or xz; it starts with {0}")]
    NotAnArchive(String),
    #[error("the archive is cut short")]
    Cut,
    #[error("the archive is corrupt: {0}")]
    Corrupt(String),
    #[error("the archive tries to escape: `{name}` {how}")]
    Escape { name: String, how: String },
    #[error("`{name}` is {what}, which is not supported")]
    Unsupported { name: String, what: String },
    #[error("the archive unpacks to more than {0}")]
    TooLarge(String),
    #[error("`strip: {0}` leaves nothing of the archive")]
    StrippedAway(u32),
    #[error("`{0}` was deleted while the archive was unpacked; does a cleaner of old files run in jobrun's cache?")]
    Deleted(String),
    #[error("cannot write `{name}`: {error}")]
    Write { name: String, error: io::Error },
}

impl ArchiveError {
    pub fn reading(error: io::Error) -> Self {
        // The tar crate reports a missing end only in words.
        let text = error.to_string();
        let cut = ["unexpected EOF", "failed to read entire block", "no future member"];
        if error.kind() == io::ErrorKind::UnexpectedEof || cut.iter().any(|words| text.contains(words)) {
            Self::Cut
        } else {
            Self::Corrupt(text)
        }
    }
}

impl From<ArchiveError> for Fault {
    fn from(error: ArchiveError) -> Self {
        match &error {
            ArchiveError::Write { name, error } => FaultKind::Source.io(format!("cannot write `{name}`"), error),
            _ => FaultKind::Source.because(error.to_string()),
        }
    }
}
