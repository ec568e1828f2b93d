//! The end of a script's output, from which the lines that explain a failure are picked.

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use regex::Regex;

use crate::base::text::cut;

const KEPT_BYTES: usize = 64 << 10;
const LAST_LINES: usize = 12;
const EARLIER_ERRORS: usize = 6;
const CRASHED_FRAMES: usize = 5;
const MAX_LINE_LENGTH: usize = 240;

static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").unwrap());
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\b(error|fatal)(\[\w+\])?:|\w*Error\b[: ]|\bFAIL(ED)?\b|\bERROR\b|undefined reference|Segmentation fault").unwrap()
});

/// Output as a terminal would have left it, without colours.
pub fn as_shown(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    let last_drawn = |line: &str| line.rsplit('\r').find(|part| !part.trim().is_empty()).unwrap_or_default().to_owned();
    ESCAPES.replace_all(&text, "").lines().map(last_drawn).collect()
}

/// When Python crashes it prints the innermost frame first, so the test's own is far from the end.
fn top_of_crashed_stack(lines: &[&str]) -> Range<usize> {
    let heading =
        lines.iter().rposition(|line| line.starts_with("Current thread") && line.contains("most recent call first"));
    heading.map_or(0..0, |at| at + 1..lines.len().min(at + 1 + CRASHED_FRAMES))
}

#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        if self.0.len() > KEPT_BYTES * 4 {
            self.0.drain(..self.0.len() - KEPT_BYTES);
        }
        self.0.extend_from_slice(bytes);
    }

    pub fn mentions(&self, words: &str) -> bool {
        memchr::memmem::find(&self.0, words.as_bytes()).is_some()
    }

    /// The last lines as a terminal would have left them, after earlier ones that look like errors.
    pub fn lines(&self) -> Vec<String> {
        let shown = as_shown(&self.0[self.0.len().saturating_sub(KEPT_BYTES)..]);
        let says_something =
            |line: &&str| !line.is_empty() && !line.starts_with("::group::") && !line.starts_with("::endgroup::");
        let shown: Vec<&str> = shown.iter().map(String::as_str).filter(says_something).collect();
        let (earlier, last) = shown.split_at(shown.len().saturating_sub(LAST_LINES));
        let errors = (0..earlier.len()).filter(|at| ERROR.is_match(earlier[*at])).take(EARLIER_ERRORS);
        let picked = BTreeSet::from_iter(errors.chain(top_of_crashed_stack(earlier)));
        let mut lines: Vec<&str> = picked.into_iter().map(|at| earlier[at]).collect();
        lines.extend((!lines.is_empty()).then_some("..."));
        lines.iter().chain(last).map(|line| cut(&line.trim_end().replace('\t', "    "), MAX_LINE_LENGTH)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_far_above_the_end_is_kept_and_progress_is_not() {
        let mut tail = Tail::default();
        (0..100_000).for_each(|_| tail.push(b"compiling error_handler.c\n"));
        tail.push(b"a.c:1: \x1b[31merror:\x1b[0m no\n");
        (0..30).for_each(|line| tail.push(format!("1%\r{line}\r\n\n").as_bytes()));
        let lines = tail.lines();
        assert_eq!(
            (lines.len(), &lines[..3], &*lines[13]),
            (14, &["a.c:1: error: no", "...", "18"].map(String::from)[..], "29")
        );
    }
}
