//! Reads what a script answers on stdout: fields, each ended by a delimiter that the script gets as `$jr_delimiter`.

use super::{
    delimiter::{Delimiter, Piece},
    process::{Chunk, Process},
    program::Program,
};
use std::collections::VecDeque;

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
        Ok(String::from_utf8_lossy(&self.field(64 << 20).await?.ok_or(ReplyError::TooLong)?).into_owned())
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
