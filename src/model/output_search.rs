//! Looks for patterns in a script's output as it streams by, in bounded memory.

use regex::bytes::Regex;

/// A longer line is searched in pieces of this size.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct OutputSearch {
    patterns: Vec<Regex>,
    /// The line that has not ended yet.
    line: Vec<u8>,
    /// The first pattern that has matched, as it was written.
    found: Option<String>,
}

impl OutputSearch {
    /// In the patterns, `^` and `$` must match at each line.
    pub fn new(patterns: Vec<Regex>) -> Self {
        Self { patterns, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.patterns.is_empty() || self.found.is_some() {
            return;
        }
        self.line.extend_from_slice(bytes);
        let complete = memchr::memrchr(b'\n', &self.line).map(|at| at + 1);
        if let Some(end) = complete.or((self.line.len() > MAX_LINE_BYTES).then_some(self.line.len())) {
            self.found = self.search(&self.line[..end]);
            self.line.drain(..end);
        }
    }

    pub fn found(&self) -> Option<String> {
        self.found.clone().or_else(|| self.search(&self.line))
    }

    fn search(&self, text: &[u8]) -> Option<String> {
        self.patterns.iter().find(|pattern| pattern.is_match(text)).map(|pattern| pattern.as_str().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_found_across_pieces_and_in_a_last_line_without_an_end() {
        let pattern = Regex::new("NCCL error").unwrap();
        for pieces in [&["a\nNCCL er", "ror\n", "b\n"][..], &["a\n", "NCCL error"]] {
            let mut search = OutputSearch::new(vec![pattern.clone()]);
            assert_eq!(search.found(), None);
            pieces.iter().for_each(|piece| search.push(piece.as_bytes()));
            assert_eq!(search.found().as_deref(), Some("NCCL error"));
        }
    }
}
