//! Decompression, chosen by the first bytes: an archive's name says nothing.

use std::{
    io::{self, BufRead, BufReader, Cursor, Read},
    sync::mpsc,
    thread::Scope,
};

use liblzma::{bufread::XzDecoder, stream::Stream};
use zstd::zstd_safe::DCtx;

use super::error::ArchiveError;

const CHUNK: u64 = 256 << 10;
const CHUNKS_AHEAD: usize = 16;
pub const BLOCK: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Zstd,
    Gzip,
    Bzip2,
    Xz,
    Lzma,
    Lzip,
    Lz4,
}

impl Compression {
    fn of(head: &[u8]) -> Result<Self, ArchiveError> {
        let unsupported = |name| Err(ArchiveError::UnsupportedCompression(name));
        match head {
            // A plain tar starts with a file's name, which may look like any of these.
            _ if has_tar_checksum(head) => Ok(Self::None),
            // pzstd starts with a skippable frame, for which there are sixteen magic numbers.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0x1f, 0x8b, ..] => Ok(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Ok(Self::Xz),
            [0x5d, 0, 0, ..] => Ok(Self::Lzma),
            [0x04, 0x22, 0x4d, 0x18, ..] => Ok(Self::Lz4),
            _ if head.starts_with(b"BZh") => Ok(Self::Bzip2),
            _ if head.starts_with(b"LZIP") => Ok(Self::Lzip),
            [0x1f, 0x9d, ..] => unsupported("compress (tar -Z)"),
            _ if head.starts_with(b"\x89LZO") => unsupported("lzop"),
            _ if head.starts_with(b"LRZI") => unsupported("lrzip"),
            _ if head.starts_with(b"GRZip") => unsupported("grzip"),
            _ if head.starts_with(b"begin ") || head.starts_with(b"begin-base64 ") => unsupported("uuencode"),
            _ => Ok(Self::None),
        }
    }

    /// Reads one stream, and leaves what follows it in `input`. A zstd file may have thousands, which share `zstd`.
    fn decoder<'a>(self, input: impl BufRead + 'a, zstd: &'a mut DCtx<'static>) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(input),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_context(input, zstd).single_frame();
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
            Self::Xz => Box::new(XzDecoder::new(input)),
            Self::Lzma => Box::new(XzDecoder::new_stream(input, Stream::new_lzma_decoder(u64::MAX)?)),
            Self::Lzip => Box::new(XzDecoder::new_stream(input, Stream::new_lzip_decoder(u64::MAX, 0)?)),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        })
    }
}

/// What the decoding thread sends.
enum Decoded {
    Chunk(Vec<u8>),
    EndOfStream,
}

/// The plain tar, as it comes from the decoding thread.
pub struct Plain {
    receiver: mpsc::Receiver<io::Result<Decoded>>,
    current: Cursor<Vec<u8>>,
    compression: Compression,
    ended_streams: u64,
}

impl Plain {
    /// Decompresses on a thread of its own.
    pub fn decode<'scope>(
        scope: &'scope Scope<'scope, '_>,
        mut input: impl Read + Send + 'scope,
    ) -> Result<Self, ArchiveError> {
        let head = first_block(&mut input)?;
        let compression = Compression::of(&head)?;
        let input = BufReader::with_capacity(128 << 10, Cursor::new(head).chain(input));
        let (sender, receiver) = mpsc::sync_channel(CHUNKS_AHEAD);
        scope.spawn(move || {
            let send = |decoded| sender.send(Ok(decoded)).map_err(|_| io::ErrorKind::BrokenPipe.into());
            if let Err(error) = decode_streams(input, compression, send) {
                sender.send(Err(error)).ok();
            }
        });
        let mut plain = Self { receiver, current: Cursor::default(), compression, ended_streams: 0 };
        let mut head = first_block(&mut plain)?;
        if !is_tar(&head) {
            return Err(ArchiveError::NotAnArchive(beginning(&head)));
        }
        // The block is read once more.
        plain.current.read_to_end(&mut head).map_err(ArchiveError::reading)?;
        plain.current = Cursor::new(head);
        Ok(plain)
    }

    /// Once all is read: whether the compression shows that nothing was cut off. A file of several streams may
    /// have been cut between two of them.
    pub fn is_known_whole(&self) -> bool {
        self.compression != Compression::None && self.ended_streams == 1
    }
}

impl Read for Plain {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Ok(decoded) = self.receiver.recv() else { break };
            match decoded? {
                Decoded::Chunk(chunk) => self.current = Cursor::new(chunk),
                Decoded::EndOfStream => self.ended_streams += 1,
            }
        }
        self.current.read(buffer)
    }
}

/// Parallel compressors write many streams, one after another.
fn decode_streams(
    mut input: impl BufRead,
    compression: Compression,
    send: impl Fn(Decoded) -> io::Result<()>,
) -> io::Result<()> {
    let mut zstd = DCtx::create();
    loop {
        let mut decoder = compression.decoder(&mut input, &mut zstd)?;
        let mut is_full = true;
        while is_full {
            let mut chunk = Vec::with_capacity(CHUNK as usize);
            is_full = decoder.by_ref().take(CHUNK).read_to_end(&mut chunk)? as u64 == CHUNK;
            send(Decoded::Chunk(chunk))?;
        }
        drop(decoder);
        send(Decoded::EndOfStream)?;
        // bsdtar pads what it writes to a pipe with zeros.
        while input.fill_buf()?.first() == Some(&0) {
            input.consume(1);
        }
        if input.fill_buf()?.is_empty() {
            return Ok(());
        }
    }
}

fn first_block(input: &mut impl Read) -> Result<Vec<u8>, ArchiveError> {
    let mut head = Vec::new();
    input.take(BLOCK).read_to_end(&mut head).map_err(ArchiveError::reading)?;
    if head.is_empty() { Err(ArchiveError::Empty) } else { Ok(head) }
}

fn has_tar_checksum(head: &[u8]) -> bool {
    if head.len() != BLOCK as usize {
        return false;
    }
    let mut header = tar::Header::from_byte_slice(head).clone();
    let written = header.cksum().ok();
    header.set_cksum();
    written == header.cksum().ok()
}

/// It may be cut or corrupt. Old archives have no magic, but every header has a checksum field of octal digits.
fn is_tar(head: &[u8]) -> bool {
    let has_magic = head.get(257..262) == Some(b"ustar");
    has_magic
        || head.len() == BLOCK as usize && head[148..156].iter().all(|byte| matches!(byte, b'0'..=b'7' | b' ' | 0))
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
