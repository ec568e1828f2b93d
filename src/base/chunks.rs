//! Joins code that gets bytes in chunks to code that reads them.

use std::io::{self, Read};

use bytes::Bytes;

/// Reads through the chunks of an iterator.
pub struct Chunks<I> {
    chunks: I,
    current: Bytes,
}

impl<I: Iterator<Item = io::Result<Bytes>>> Chunks<I> {
    pub fn new(chunks: I) -> Self {
        Self { chunks, current: Bytes::new() }
    }
}

impl<I: Iterator<Item = io::Result<Bytes>>> Read for Chunks<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.next() else { return Ok(0) };
            self.current = chunk?;
        }
        let taken = self.current.split_to(buffer.len().min(self.current.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}
