//! Overwrites the secrets in a file as it is written. The file keeps its length, so offsets in it stay valid.
//!
//! It finds what the masker finds, also where that is XML-escaped or in UTF-16.

use std::{
    io::{self, Write},
    ops::Range,
};

use memchr::{memchr, memchr_iter, memchr3_iter, memrchr};

use super::Secrets;

/// How many new bytes are searched at once.
const BLOCK_BYTES: usize = 1 << 20;
/// Far more than any secret needs. Only endless line breaks after the beginning of one reach it.
const MAX_HELD_BYTES: usize = 4 << 20;
/// Shorter secrets appear in binary data by chance.
const MIN_LENGTH_IN_BINARY: usize = 6;
/// As git does, this looks at so many bytes to tell text from binary data.
const HEAD_BYTES: usize = 8000;
const MAX_ESCAPE_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Utf16Text,
    Binary,
}

impl Kind {
    fn of(start: &[u8]) -> Self {
        match start {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'<', 0, _, 0, ..] | [0, b'<', 0, ..] => Self::Utf16Text,
            _ if start[..start.len().min(HEAD_BYTES)].contains(&0) => Self::Binary,
            _ => Self::Text,
        }
    }

    /// The bytes that may be in the middle of a secret, and that are not overwritten.
    fn ignored_bytes(self) -> [u8; 3] {
        [b'\n', b'\r', if self == Self::Utf16Text { 0 } else { b'\n' }]
    }
}

pub struct SecretOverwriter<W> {
    output: W,
    secrets: Secrets,
    /// Known once the first block is there.
    kind: Option<Kind>,
    /// Not written yet, and still as they came.
    held: Vec<u8>,
    /// The secrets that have been found in `held`.
    found: Vec<Range<usize>>,
    new_bytes: usize,
    had_secret: bool,
}

impl<W: Write> SecretOverwriter<W> {
    pub fn new(output: W, secrets: Secrets) -> Self {
        Self { output, secrets, kind: None, held: Vec::new(), found: Vec::new(), new_bytes: 0, had_secret: false }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.held.extend_from_slice(bytes);
        self.new_bytes += bytes.len();
        if self.new_bytes >= BLOCK_BYTES { self.write_held(false) } else { Ok(()) }
    }

    /// Also says whether it has overwritten anything.
    pub fn finish(mut self) -> io::Result<(W, bool)> {
        self.write_held(true)?;
        Ok((self.output, self.had_secret))
    }

    /// Keeps back an ending that could begin a secret, unless the file ends here.
    fn write_held(&mut self, is_last: bool) -> io::Result<()> {
        let kind = *self.kind.get_or_insert_with(|| Kind::of(&self.held));
        let undecided = self.search(kind, is_last);
        let length = self.held.len();
        let cut = if is_last { length } else { undecided.max(length.saturating_sub(MAX_HELD_BYTES)) };
        let ignored = kind.ignored_bytes();
        for range in &mut self.found {
            let secret = &mut self.held[range.start.min(cut)..range.end.min(cut)];
            secret.iter_mut().filter(|byte| !ignored.contains(byte)).for_each(|byte| *byte = b'*');
            *range = range.start.saturating_sub(cut)..range.end.saturating_sub(cut);
            self.had_secret = true;
        }
        self.found.retain(|range| !range.is_empty());
        self.output.write_all(&self.held[..cut])?;
        self.held.drain(..cut);
        self.new_bytes = 0;
        Ok(())
    }

    /// Adds to `found`, and gives the position in `held` from which more bytes could make a secret.
    fn search(&mut self, kind: Kind, is_last: bool) -> usize {
        let has_no_secrets = self.secrets.find(b"").is_none();
        if has_no_secrets {
            return self.held.len();
        }
        let flat = View::without(&self.held, kind.ignored_bytes());
        let (mut ranges, mut undecided) = self.find(&flat.text, kind);
        let end = if is_last { flat.text.len() } else { start_of_open_escape(&flat.text) };
        let unescaped = View::unescaped(&flat.text[..end]);
        if !unescaped.changes.is_empty() || end < flat.text.len() {
            let (more, from) = self.find(&unescaped.text, kind);
            ranges.extend(more.iter().map(|range| unescaped.input_range(range)));
            undecided = undecided.min(unescaped.input_start(from));
        }
        self.found.extend(ranges.iter().map(|range| flat.input_range(range)));
        flat.input_start(undecided)
    }

    fn find(&self, text: &[u8], kind: Kind) -> (Vec<Range<usize>>, usize) {
        let (mut ranges, undecided) = self.secrets.find(text).unwrap_or((Vec::new(), text.len()));
        ranges.retain(|range| kind != Kind::Binary || range.len() >= MIN_LENGTH_IN_BINARY);
        (ranges, undecided)
    }
}

/// Where an XML escape starts that the text does not finish, or else the text's length.
fn start_of_open_escape(text: &[u8]) -> usize {
    let from = text.len().saturating_sub(MAX_ESCAPE_BYTES);
    match memrchr(b'&', &text[from..]) {
        Some(at) if !text[from + at..].contains(&b';') => from + at,
        _ => text.len(),
    }
}

/// An input with some of its parts replaced. Positions in its text can be traced back to the input.
#[derive(Default)]
struct View {
    text: Vec<u8>,
    changes: Vec<Change>,
}

struct Change {
    in_text: Range<usize>,
    input_end: usize,
}

impl View {
    fn without(input: &[u8], [a, b, c]: [u8; 3]) -> Self {
        let mut view = Self::default();
        memchr3_iter(a, b, c, input).for_each(|at| view.replace(input, at..at + 1, b""));
        view.copy_up_to(input, input.len());
        view
    }

    /// Escaped line breaks are dropped, like all others.
    fn unescaped(input: &[u8]) -> Self {
        let mut view = Self::default();
        for start in memchr_iter(b'&', input) {
            let nearby = &input[start..input.len().min(start + MAX_ESCAPE_BYTES)];
            let Some(length) = memchr(b';', nearby) else { continue };
            let Some(character) = escaped_character(&nearby[1..length]) else { continue };
            let text = if "\r\n".contains(character) { String::new() } else { character.to_string() };
            view.replace(input, start..start + length + 1, text.as_bytes());
        }
        view.copy_up_to(input, input.len());
        view
    }

    fn copy_up_to(&mut self, input: &[u8], end: usize) {
        let start = self.changes.last().map_or(0, |change| change.input_end);
        self.text.extend_from_slice(&input[start..end]);
    }

    fn replace(&mut self, input: &[u8], part: Range<usize>, with: &[u8]) {
        self.copy_up_to(input, part.start);
        let start = self.text.len();
        self.text.extend_from_slice(with);
        self.changes.push(Change { in_text: start..self.text.len(), input_end: part.end });
    }

    fn input_start(&self, start: usize) -> usize {
        self.trace(start, self.changes.partition_point(|change| change.in_text.end <= start))
    }

    fn input_range(&self, range: &Range<usize>) -> Range<usize> {
        let changes_before_end = self.changes.partition_point(|change| change.in_text.start < range.end);
        self.input_start(range.start)..self.trace(range.end, changes_before_end)
    }

    fn trace(&self, position: usize, changes_before: usize) -> usize {
        match self.changes[..changes_before].last() {
            Some(change) => change.input_end + position.saturating_sub(change.in_text.end),
            None => position,
        }
    }
}

/// `name` is what stands between `&` and `;`.
fn escaped_character(name: &[u8]) -> Option<char> {
    let number = |digits: &[u8], radix| char::from_u32(u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?);
    match name {
        b"amp" => Some('&'),
        b"lt" => Some('<'),
        b"gt" => Some('>'),
        b"quot" => Some('"'),
        b"apos" => Some('\''),
        [b'#', b'x' | b'X', digits @ ..] => number(digits, 16),
        [b'#', digits @ ..] => number(digits, 10),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text is cut at `at`, and the first piece is searched by itself.
    fn overwritten(secrets: &[&str], text: &[u8], at: usize) -> Vec<u8> {
        let mut overwriter = SecretOverwriter::new(Vec::new(), Secrets::new(secrets.iter().copied()));
        overwriter.kind = Some(Kind::of(text));
        overwriter.push(&text[..at]).unwrap();
        overwriter.write_held(false).unwrap();
        overwriter.push(&text[at..]).unwrap();
        overwriter.finish().unwrap().0
    }

    #[test]
    fn a_secret_is_overwritten_wherever_a_block_ends() {
        let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let cases: [(&[u8], &[u8]); 6] = [
            (b"a <p&ss'\xc3\xa9> b", b"a ********* b"),
            (b"&lt;&lt;p&amp;ss&#39;&#xE9;&gt;&#10;&", b"&lt;***************************&#10;&"),
            (b"<p&s\r\ns'\xc3\xa9>\n<p&", b"****\r\n*****\n<p&"),
            (b"abcdefghi abcdefgh pin", b"********* ******gh ***"),
            (b"\0pin abcdef", b"\0pin ******"),
            (&utf16("<a>abcdef</a>"), &utf16("<a>******</a>")),
        ];
        for (text, expected) in cases {
            for at in 0..text.len() {
                let got = overwritten(&["<p&ss'é>", "abcdef", "defghi", "pin"], text, at);
                assert_eq!(got.escape_ascii().to_string(), expected.escape_ascii().to_string(), "cut at {at}");
            }
        }
    }

    #[test]
    fn a_large_file_is_not_held_in_memory() {
        let mut overwriter = SecretOverwriter::new(io::sink(), Secrets::new(["yellow-submarine"]));
        for _ in 0..3 {
            overwriter.push(&b"yellow-".repeat(BLOCK_BYTES / 7 + 1)).unwrap();
            assert_eq!(overwriter.held, b"yellow-");
        }
    }
}
