//! Takes in a file or an archive as it arrives.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use sha2::Digest;

use super::{
    archive::{self, Unpacking},
    fetcher::{FetchError, unreadable},
};
use crate::{
    base::{Sha256, show_count, show_size},
    model::{Fault, FaultKind, Limits},
    store::{
        Content,
        exports::{Mark, MarkFinder},
    },
};

pub struct Receiver {
    pub target: PathBuf,
    /// Absent for a file that is saved as it is.
    pub strip: Option<u32>,
    pub sha256: Option<Sha256>,
    pub limits: Limits,
}

pub struct Received {
    pub content: Content,
    /// About how much of the disk it takes.
    pub bytes: u64,
    pub mark: Mark,
}

impl Receiver {
    /// Blocks until `input` ends, and says what it held.
    pub(super) fn receive(self, input: impl Read + Send) -> Result<Received, FetchError> {
        let mut input = Inspecting { input, hasher: sha2::Sha256::new(), mark: MarkFinder::default() };
        let (what, bytes) = match self.strip {
            Some(strip) => self.unpack(&mut input, strip)?,
            None => self.save(&mut input)?,
        };
        io::copy(&mut input, &mut io::sink()).map_err(unreadable)?;
        let found = hex::encode(input.hasher.finalize());
        if let Some(wanted) = self.sha256.filter(|wanted| **wanted != found) {
            return Err(FetchError::Broken(format!("its sha256 is {found}, not {wanted}")));
        }
        Ok(Received { content: Content { what, digest: found }, bytes, mark: input.mark.mark() })
    }

    /// Gives its description for the log, and its size on disk.
    fn unpack(&self, input: impl Read + Send, strip: u32) -> Result<(String, u64), Fault> {
        let how = Unpacking { strip, max_bytes: self.limits.unpacked, max_entries: self.limits.entries };
        let unpacked = archive::unpack(input, &self.target, how)?;
        let what = format!("{}, {}", show_count(unpacked.entries, "entry", "entries"), show_size(unpacked.bytes));
        // On average a file leaves half a block unused.
        Ok((what, unpacked.bytes + unpacked.entries * 2048))
    }

    fn save(&self, input: impl Read) -> Result<(String, u64), Fault> {
        let max_bytes = self.limits.unpacked;
        let saved =
            File::create_new(&self.target).and_then(|mut file| io::copy(&mut input.take(max_bytes + 1), &mut file));
        match saved.map_err(|error| FaultKind::Source.io("cannot save the file", &error))? {
            size if size <= max_bytes => Ok((show_size(size), size)),
            _ => Err(FaultKind::Source
                .because(format!("the file is larger than {} (limits.unpacked)", show_size(max_bytes)))),
        }
    }
}

struct Inspecting<R> {
    input: R,
    hasher: sha2::Sha256,
    mark: MarkFinder,
}

impl<R: Read> Read for Inspecting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        self.mark.push(&buffer[..read]);
        Ok(read)
    }
}
