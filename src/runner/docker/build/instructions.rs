//! Splits a Dockerfile into instructions and their words, and tells where each word is written.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i-u)^\s*#\s*(syntax|escape|check)\s*=\s*(\S+)").unwrap());
/// White space in quotes does not end a word.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|<<-?[ \t]*|\S)+"#).unwrap());
static HEREDOC: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)^\d*<<-?\s*([^<]+)$").unwrap());

#[derive(Debug, Clone)]
pub struct Word {
    pub text: Vec<u8>,
    /// Where each of its bytes is in the file. A word may go on in the next line.
    offsets: Vec<usize>,
}

impl Word {
    fn at(line: &[u8], start: usize) -> Self {
        Self { text: line.to_vec(), offsets: (start..start + line.len()).collect() }
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        Self { text: self.text[range.clone()].to_vec(), offsets: self.offsets[range].to_vec() }
    }

    pub fn place(&self) -> Range<usize> {
        self.offsets.first().map_or(0, |first| *first)..self.offsets.last().map_or(0, |last| last + 1)
    }

    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text.as_bytes())
    }
}

pub struct Instruction {
    /// The first is its keyword. `ONBUILD` is left out.
    pub words: Vec<Word>,
    pub has_heredoc: bool,
}

/// Each line without its end, and where it starts.
fn lines(file: &[u8]) -> Vec<(&[u8], usize)> {
    let mut start = 0;
    let with_start = |line| {
        let its_start = start;
        start += <[u8]>::len(line);
        (line.trim_ascii_end(), its_start)
    };
    file.split_inclusive(|&byte| byte == b'\n').map(with_start).collect()
}

/// The value of a line such as `# syntax=VALUE` at the top of the file.
pub fn directive(file: &[u8], name: &str) -> Option<Word> {
    let top = lines(file).into_iter().filter(|(line, _)| !line.starts_with(b"#!"));
    let mut directives = top.map_while(|(line, start)| Some((DIRECTIVE.captures(line)?, Word::at(line, start))));
    let (found, line) = directives.find(|(found, _)| found[1].eq_ignore_ascii_case(name.as_bytes()))?;
    Some(line.part(found.get(2)?.range()))
}

pub fn instructions(file: &[u8]) -> Vec<Instruction> {
    let escape = directive(file, "escape").map_or(b'\\', |value| value.text[0]);
    let mut lines = lines(file).into_iter();
    let mut instructions = Vec::new();
    let mut open = Word::at(&[], 0);
    while let Some((line, start)) = lines.next() {
        if matches!(line.trim_ascii_start().first(), None | Some(b'#')) {
            continue;
        }
        let goes_on = line.ends_with(&[escape]) && !line.ends_with(&[escape; 2]);
        let Word { text, offsets } = Word::at(&line[..line.len() - usize::from(goes_on)], start);
        open.text.extend(text);
        open.offsets.extend(offsets);
        if goes_on && !lines.as_slice().is_empty() {
            continue;
        }
        let whole = std::mem::replace(&mut open, Word::at(&[], 0));
        let words = WORD.find_iter(&whole.text).map(|word| whole.part(word.range()));
        let words: Vec<Word> = words.skip_while(|word| word.is("ONBUILD")).collect();
        let mut has_heredoc = false;
        if words.first().is_some_and(|keyword| ["RUN", "COPY", "ADD"].iter().any(|name| keyword.is(name))) {
            for marker in words.iter().filter_map(|word| HEREDOC.captures(&word.text)) {
                let end: Vec<u8> = marker[1].iter().copied().filter(|byte| !br#""'\"#.contains(byte)).collect();
                let is_end = |line: &[u8]| line.iter().skip_while(|byte| **byte == b'\t').eq(&end);
                // Without such a line, it was the shell's shift.
                if let Some(length) = lines.as_slice().iter().position(|(line, _)| is_end(line)) {
                    lines.nth(length);
                    has_heredoc = true;
                }
            }
        }
        instructions.push(Instruction { words, has_heredoc });
    }
    instructions
}
