//! How commands print their answers and their errors.

use std::io::Write;

use crate::base::{input::Invalid, mask::Secrets, text::plain};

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
