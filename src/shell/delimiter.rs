//! Cuts a stream of arbitrary bytes at a marker that no output will hold by chance.

use memchr::memmem::Finder;

pub struct Delimiter {
    word: String,
    finder: Finder<'static>,
    held: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Bytes(&'a [u8]),
    Marker,
}

impl Delimiter {
    pub fn random() -> Self {
        Self::of(format!("jobrun-{:032x}", fastrand::u128(..)))
    }

    // The marker starts with a byte that text never ends in, so output is not held back for it.
    fn of(word: String) -> Self {
        Self { finder: Finder::new(&format!("\x01{word}")).into_owned(), word, held: Vec::new() }
    }

    /// A script writes the marker with `printf '\001%s' WORD`.
    pub fn word(&self) -> &str {
        &self.word
    }

    pub fn push(&mut self, chunk: &[u8], mut take: impl FnMut(Piece)) {
        let marker = self.finder.needle();
        let mut joined = std::mem::take(&mut self.held);
        let mut rest = chunk;
        if !joined.is_empty() {
            joined.extend_from_slice(chunk);
            rest = &joined;
        }
        while let Some(at) = self.finder.find(rest) {
            take(Piece::Bytes(&rest[..at]));
            take(Piece::Marker);
            rest = &rest[at + marker.len()..];
        }
        let undecided =
            (rest.len().saturating_sub(marker.len())..rest.len()).find(|&at| marker.starts_with(&rest[at..]));
        let (decided, undecided) = rest.split_at(undecided.unwrap_or(rest.len()));
        take(Piece::Bytes(decided));
        self.held = undecided.to_vec();
    }

    /// Cuts a whole text into the fields before each marker. What follows the last is dropped.
    pub fn fields<'a>(&self, mut text: &'a [u8]) -> Vec<&'a [u8]> {
        let mut fields = Vec::new();
        while let Some(at) = self.finder.find(text) {
            fields.push(&text[..at]);
            text = &text[at + self.finder.needle().len()..];
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_found_wherever_the_stream_is_cut() {
        let text = b"a\x01b\x01wo\x01word\x01\x01wordc";
        for at in 0..text.len() {
            let mut delimiter = Delimiter::of("word".into());
            let mut seen = Vec::<u8>::new();
            for chunk in [&text[..at], &text[at..]] {
                delimiter.push(chunk, |piece| seen.extend(if let Piece::Bytes(bytes) = piece { bytes } else { b"|" }));
            }
            assert_eq!(seen, b"a\x01b\x01wo|\x01|c");
        }
    }
}
