//! Debug tracing to stderr, turned on by `JOBRUN_LOG=debug`.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::base::{environment::Environment, mask::Secrets};

struct Masked(Secrets);

impl Write for Masked {
    /// The subscriber hands over each line whole.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(self.0.mask(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(secrets: Secrets, environment: &Environment) {
    let Some(level) = environment.get("JOBRUN_LOG") else { return };
    // Only our own lines: the libraries' hold whole requests, with logins that we cannot mask.
    let ours = Targets::new().with_target("jobrun", level.parse().unwrap_or(LevelFilter::DEBUG));
    let lines = tracing_subscriber::fmt::layer().with_writer(move || Masked(secrets.clone()));
    tracing_subscriber::registry().with(lines).with(ours).try_init().ok();
}
