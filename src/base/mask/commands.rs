//! Finds the lines `::add-mask::VALUE` in a script's output, by which it asks to hide a value from then on.

use std::borrow::Cow;

use memchr::{memchr2, memmem, memrchr2};

use crate::base::raw;

const COMMAND: &[u8] = b"::add-mask::";
/// A longer line is cut here, and its beginning is the value.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct MaskCommands {
    /// An unfinished line that may be the command.
    held: Vec<u8>,
    /// Whether what has been let through ends in the middle of a line.
    is_mid_line: bool,
}

impl MaskCommands {
    /// Gives the output that may go on, and the values that it asks to hide.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> (Cow<'a, [u8]>, Vec<String>) {
        let mut text = Cow::Borrowed(chunk);
        if !self.held.is_empty() {
            text = [&std::mem::take(&mut self.held), chunk].concat().into();
        }
        if let Some(start) = self.start_of_last_line(&text).filter(|start| may_be_command(&text[*start..])) {
            self.held = text.to_mut().split_off(start);
        }
        let values = self.values_in(&text);
        self.is_mid_line = text.last().map_or(self.is_mid_line, |last| !b"\n\r".contains(last));
        (text, values)
    }

    /// The same for what was held back, at the end of the output.
    pub fn finish(&mut self) -> (Vec<u8>, Vec<String>) {
        let text = std::mem::take(&mut self.held);
        let values = self.values_in(&text);
        (text, values)
    }

    /// None if that line began before `text`.
    fn start_of_last_line(&self, text: &[u8]) -> Option<usize> {
        memrchr2(b'\n', b'\r', text).map(|at| at + 1).or((!self.is_mid_line).then_some(0))
    }

    fn values_in(&self, text: &[u8]) -> Vec<String> {
        let begins_line = |at: &usize| {
            self.start_of_last_line(&text[..*at]).is_some_and(|start| text[start..*at].trim_ascii().is_empty())
        };
        let value = |at: usize| {
            let rest = &text[at + COMMAND.len()..];
            let line = &rest[..memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()).min(MAX_LINE_BYTES)];
            raw::to_text(line).trim().to_owned()
        };
        memmem::find_iter(text, COMMAND).filter(begins_line).map(value).filter(|value| !value.is_empty()).collect()
    }
}

fn may_be_command(line: &[u8]) -> bool {
    let words = line.trim_ascii_start();
    (1..MAX_LINE_BYTES).contains(&line.len()) && (COMMAND.starts_with(words) || words.starts_with(COMMAND))
}

/// A value as its script means it. GitHub's toolkit writes these three characters in this way.
pub fn unescape(value: &str) -> String {
    value.replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_known_before_it_is_let_through_wherever_the_output_is_cut() {
        let text = b"a\n  ::add-mask::one\r\ngrep ::add-mask::no\n::add-mask::\n::add-mask::two";
        for cut in 0..text.len() {
            let mut commands = MaskCommands::default();
            let (first, mut values) = commands.push(&text[..cut]);
            assert!(values == ["one"] || !String::from_utf8_lossy(&first).contains("::o"), "{cut}");
            let (second, more) = commands.push(&text[cut..]);
            let (last, rest) = commands.finish();
            values.extend([more, rest].concat());
            assert_eq!([&first[..], &second, &last].concat(), text);
            assert_eq!(values, ["one", "two"], "{cut}");
        }
    }
}
