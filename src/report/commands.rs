//! Decides which workflow commands in a phase's output reach GitHub.
//!
//! Groups, annotations and masks pass. Commands that would change the calling workflow do not, nor
//! does one that a pull request's own text supplied, nor the old `##[name]` form, which GitHub obeys
//! anywhere in a line. A command that is held back stays readable.

use super::actions::escape;
use crate::base::{raw, text::plain};

const ALLOWED: [&str; 7] = ["group", "endgroup", "error", "warning", "notice", "debug", "add-mask"];
/// A longer line is judged by its beginning.
const MAX_HELD_BYTES: usize = 8 << 10;

#[derive(Default, PartialEq)]
enum Fold {
    #[default]
    None,
    Ours,
    /// GitHub's groups do not nest, so a script's own takes the place of ours.
    Theirs,
}

#[derive(Default)]
pub struct Commands {
    /// The parts of outside text that begin with `::`, each to the end of its line.
    distrusted: Vec<String>,
    phase: Option<String>,
    fold: Fold,
    /// The current line, for as long as it may be a command.
    held: Vec<u8>,
    /// Set once the current line has been judged.
    passing: bool,
    /// How many `#` the output ends in.
    hashes: usize,
}

impl Commands {
    pub fn distrust(&mut self, texts: &[String]) {
        let lines = texts.iter().flat_map(|text| text.split(['\r', '\n']));
        let parts = lines.flat_map(|line| line.match_indices("::").map(move |(at, _)| line[at..].trim_end()));
        let is_command = |part: &&str| ALLOWED.iter().any(|name| part[2..].to_lowercase().starts_with(name));
        let parts = parts.map(|part| &part[..part.floor_char_boundary(200)]);
        self.distrusted.extend(parts.filter(is_command).map(str::to_owned));
    }

    pub fn open(&mut self, phase: &str) -> String {
        let closing = self.close();
        self.phase = Some(escape(&plain(phase)));
        self.fold = Fold::Ours;
        format!("{closing}::group::{}\n", self.phase.as_deref().unwrap_or_default())
    }

    pub fn close(&mut self) -> String {
        self.phase = None;
        if std::mem::take(&mut self.fold) == Fold::None { "" } else { "::endgroup::\n" }.into()
    }

    pub fn pass(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        // To GitHub a lone carriage return ends a line too.
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let ends_line = matches!(piece.last(), Some(b'\n' | b'\r'));
            if self.passing {
                self.copy(piece, output);
            } else {
                self.held.extend_from_slice(piece);
                let text = String::from_utf8_lossy(&self.held);
                let start = text.trim_start().trim_end_matches('\u{fffd}');
                if ends_line || self.held.len() > MAX_HELD_BYTES || !(start.starts_with("::") || ":".starts_with(start))
                {
                    self.judge(output);
                }
            }
            self.passing &= !ends_line;
        }
    }

    /// Has GitHub hide a value in the workflow's later steps too. The script's own line comes with the value masked.
    pub fn pass_mask(&mut self, value: &str, output: &mut Vec<u8>) {
        let command = format!("::add-mask::{value}\n");
        if self.distrusted.iter().any(|part| command.starts_with(part)) {
            return;
        }
        if self.passing || !self.held.is_empty() {
            self.pass(b"\n", output);
        }
        output.extend(raw::from_text(&command).iter());
    }

    /// Lets out a line that is still held, before a line of jobrun's own.
    pub fn end_line(&mut self, output: &mut Vec<u8>) {
        if !self.held.is_empty() {
            self.judge(output);
        }
        self.passing = false;
        self.hashes = 0;
    }

    fn judge(&mut self, output: &mut Vec<u8>) {
        let line = std::mem::take(&mut self.held);
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start();
        let name = text.strip_prefix("::").and_then(|rest| rest.split([' ', ':']).next()).map(str::to_lowercase);
        let is_trusted =
            |name: &&str| ALLOWED.contains(name) && !self.distrusted.iter().any(|part| text.starts_with(part));
        match (name.as_deref().filter(is_trusted), &self.fold, &self.phase) {
            (Some("group"), Fold::Ours, _) => output.extend(b"::endgroup::\n"),
            (Some("group" | "endgroup"), ..) => {}
            (_, Fold::None, Some(phase)) if !text.is_empty() => {
                output.extend(format!("::group::{phase} (continued)\n").bytes());
                self.fold = Fold::Ours;
            }
            _ => {}
        }
        match name.as_deref().filter(is_trusted) {
            Some("group") => self.fold = Fold::Theirs,
            Some("endgroup") => self.fold = Fold::None,
            // GitHub skips any number of blanks, and a command may follow these.
            None if name.is_some() || line.len() > MAX_HELD_BYTES && text.len() < 2 + '\u{fffd}'.len_utf8() => {
                output.extend(b"| ")
            }
            _ => {}
        }
        self.copy(&line, output);
        self.passing = true;
    }

    fn copy(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        for &byte in bytes {
            if byte == b'[' && self.hashes >= 2 {
                output.push(b' ');
            }
            self.hashes = if byte == b'#' { self.hashes + 1 } else { 0 };
            output.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same wherever the output is cut.
    fn shown(text: &str) -> String {
        let all = (1..=text.len()).map(|size| {
            let mut commands = Commands::default();
            commands.distrust(&["Fix it\r::error::spoof".into()]);
            let mut output = commands.open("test").into_bytes();
            text.as_bytes().chunks(size).for_each(|chunk| commands.pass(chunk, &mut output));
            commands.end_line(&mut output);
            String::from_utf8(output).unwrap() + &commands.close()
        });
        let all: std::collections::BTreeSet<String> = all.collect();
        assert_eq!(all.len(), 1, "{all:?}");
        all.into_iter().collect()
    }

    #[test]
    fn a_scripts_own_groups_take_turns_with_ours() {
        assert_eq!(
            shown("a\n::group::x\nb\n::endgroup::\nc\n::group::open\n"),
            "::group::test\na\n::endgroup::\n::group::x\nb\n::endgroup::\n::group::test (continued)\nc\n::endgroup::\n::group::open\n::endgroup::\n"
        );
    }

    #[test]
    fn no_number_of_blanks_hides_a_command() {
        let mut commands = Commands::default();
        let mut output = Vec::new();
        [&[b' '; 9000][..], b"::stop-commands::x\n"].iter().for_each(|piece| commands.pass(piece, &mut output));
        assert!(output.starts_with(b"| "));
    }

    #[test]
    fn only_harmless_commands_of_the_scripts_own_pass() {
        assert_eq!(
            shown(
                "::warning file=a::real\n\u{2003}::error::spoof!\n50%\r::set-env name=A::b\nx ##[add-mask]y a::b\n::STOP-commands::t\n"
            ),
            "::group::test\n::warning file=a::real\n| \u{2003}::error::spoof!\n50%\r| ::set-env name=A::b\nx ## [add-mask]y a::b\n| ::STOP-commands::t\n::endgroup::\n"
        );
    }
}
