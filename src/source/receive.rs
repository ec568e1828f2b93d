//! Takes in a file or an archive as it arrives.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use sha2::Digest;

use super::{
    archive::{self, Unpacked, Unpacking},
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
    pub warnings: Vec<String>,
}

/// How many of an archive's devices a warning names.
const NAMED_DEVICES: usize = 3;

impl Receiver {
    /// Blocks until `input` ends, and says what it held.
    pub(super) fn receive(self, input: impl Read + Send) -> Result<Received, FetchError> {
        let mut input = Inspecting { input, hasher: sha2::Sha256::new(), mark: MarkFinder::default() };
        let mut warnings = Vec::new();
        let (what, bytes) = match self.strip {
            Some(strip) => self.unpack(&mut input, strip, &mut warnings)?,
            None => self.save(&mut input)?,
        };
        io::copy(&mut input, &mut io::sink()).map_err(unreadable)?;
        let found = hex::encode(input.hasher.finalize());
        if let Some(wanted) = self.sha256.filter(|wanted| **wanted != found) {
            return Err(FetchError::Broken(format!("its sha256 is {found}, not {wanted}")));
        }
        Ok(Received { content: Content { what, digest: found }, bytes, mark: input.mark.mark(), warnings })
    }

    /// Gives its description for the log, and its size on disk.
    fn unpack(&self, input: impl Read + Send, strip: u32, warnings: &mut Vec<String>) -> Result<(String, u64), Fault> {
        let has_checksum = self.sha256.is_some();
        let how = Unpacking { strip, max_bytes: self.limits.unpacked, max_entries: self.limits.entries, has_checksum };
        let Unpacked { bytes, entries, devices, lacks_end_marker } = archive::unpack(input, &self.target, how)?;
        let mut what = format!("{}, {}", show_count(entries, "entry", "entries"), show_size(bytes));
        if !devices.is_empty() {
            let count = show_count(devices.len() as u64, "device", "devices");
            // The cache keeps the description, so later runs show this too.
            what += &format!(", {count} left out");
            let names = Vec::from_iter(devices.iter().take(NAMED_DEVICES).map(|path| path.display().to_string()));
            let more = if devices.len() > NAMED_DEVICES { ", ..." } else { "" };
            warnings.push(format!("left out {count}: {}{more}", names.join(", ")));
        }
        if lacks_end_marker && !has_checksum {
            warnings.push("the archive has no end marker; the program that wrote it may have stopped early".into());
        }
        // On average a file leaves half a block unused.
        Ok((what, bytes + entries * 2048))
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
