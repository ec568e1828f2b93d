//! How commands print their answers, their errors, and the debug log that `JOBRUN_LOG=debug` turns on.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::base::{Environment, Invalid, Secrets, text::plain};

/// Prints a command's answer. A reader that has gone away, such as `head`, is no error.
pub fn print_line(text: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{text}").ok();
}

pub fn print_error(text: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "jobrun: {}", plain(&text.to_string())).ok();
}

pub fn print_invalid(invalid: &Invalid, secrets: &Secrets) {
    writeln!(std::io::stderr(), "{}", invalid.render(|text| plain(&secrets.mask(text)))).ok();
}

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
