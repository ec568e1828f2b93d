//! Hides secrets, in whole texts and in streams that arrive in arbitrary pieces.
//!
//! Matching ignores line breaks. That one rule covers multi-line secrets with either line ending
//! and base64 that was wrapped at any width.

pub mod commands;
pub mod overwrite;
mod spellings;

use std::{
    ops::Range,
    sync::{Arc, RwLock},
};

use aho_corasick::{AhoCorasick, packed};
use spellings::{is_break, spellings};

use super::{raw, text};

const MASK: &[u8] = b"***";
/// A finished line is shown at once if no more than this much of it could begin a secret.
const HARMLESS_PREFIX: usize = 3;
/// How many spellings one sieve tells apart well.
const SIEVE: usize = 32;
/// Of all secrets together. Each new one costs time in proportion to this.
const MAX_SPELLINGS: usize = 20_000;

/// The values to hide, in all their spellings. One that is added later is hidden by every clone.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Option<Arc<Patterns>>>>);

struct Patterns {
    sorted: Vec<Vec<u8>>,
    matcher: AhoCorasick,
    /// These only say whether there is any match, but many times as fast. Absent on a CPU without SIMD.
    sieves: Option<Vec<packed::Searcher>>,
    longest: usize,
}

impl Secrets {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self(Arc::new(RwLock::new(Patterns::new(values.into_iter().flat_map(spellings).collect()))))
    }

    /// Returns false, and adds none, if there are too many already.
    pub fn add<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> bool {
        let mut patterns = self.0.write().unwrap();
        let known = patterns.as_ref().map_or(&[][..], |patterns| &patterns.sorted);
        let new =
            Vec::from_iter(values.into_iter().flat_map(spellings).filter(|new| known.binary_search(new).is_err()));
        if new.is_empty() || known.len() > MAX_SPELLINGS {
            return new.is_empty();
        }
        *patterns = Patterns::new([known, &new].concat());
        true
    }

    pub fn stream(&self) -> Masker {
        Masker { secrets: self.clone(), held: Vec::new(), shown: Vec::new(), covered: 0 }
    }

    pub fn mask(&self, text: &str) -> String {
        let before = raw::from_text(text);
        let masked = self.stream().advance(&before, true);
        if masked == *before { text.to_owned() } else { raw::to_text(&masked) }
    }

    /// The beginning of a text that may be long. It is masked first, since a secret that is cut could not be found.
    pub fn brief(&self, text: &str) -> String {
        text::brief(&self.mask(text))
    }

    /// For a text that may have been cut at a `...` before a secret was declared. It also hides the beginning of one there.
    pub fn mask_cut(&self, text: &str) -> String {
        let text = self.mask(text);
        let hide_ending = |piece: &str| {
            let before = piece.strip_suffix(text::CUT)?;
            let (_, start) = self.find(before.as_bytes())?;
            let kept = before.get(..start).filter(|_| before.len() - start > HARMLESS_PREFIX)?;
            Some(format!("{kept}***{}", text::CUT))
        };
        text.split_inclusive(text::CUT).map(|piece| hide_ending(piece).unwrap_or(piece.to_owned())).collect()
    }

    pub fn appear_in(&self, text: &str) -> bool {
        self.mask(text) != text
    }

    /// Where secrets are in bytes that have no line breaks, and where an ending starts that more bytes could make one.
    /// None if there are no secrets.
    pub fn find(&self, flat: &[u8]) -> Option<(Vec<Range<usize>>, usize)> {
        let patterns = self.0.read().unwrap().clone()?;
        Some((patterns.ranges(flat, 0..0), patterns.undecided_from(flat)))
    }

    /// Masks every key and text in `value`.
    pub fn mask_json(&self, value: serde_json::Value) -> serde_json::Value {
        use serde_json::Value::{Array, Object, String};
        match value {
            String(text) => String(self.mask(&text)),
            Array(items) => items.into_iter().map(|item| self.mask_json(item)).collect(),
            Object(map) => map.into_iter().map(|(key, item)| (self.mask(&key), self.mask_json(item))).collect(),
            other => other,
        }
    }
}

fn extend_without_breaks(flat: &mut Vec<u8>, raw: &[u8]) {
    let mut from = 0;
    flat.reserve(raw.len());
    for at in memchr::memchr2_iter(b'\n', b'\r', raw) {
        flat.extend_from_slice(&raw[from..at]);
        from = at + 1;
    }
    flat.extend_from_slice(&raw[from..]);
}

impl Patterns {
    /// None if there is nothing to hide.
    fn new(mut sorted: Vec<Vec<u8>>) -> Option<Arc<Self>> {
        sorted.sort();
        sorted.dedup();
        let longest = sorted.iter().map(Vec::len).max()?;
        let matcher = AhoCorasick::new(&sorted).expect("secrets are far too few to overflow the automaton");
        let sieves = sorted.chunks(SIEVE).map(packed::Searcher::new).collect();
        Some(Arc::new(Self { sorted, matcher, sieves, longest }))
    }

    /// The matches in order, with overlapping ones joined so that no tail of a longer secret shows.
    fn ranges(&self, flat: &[u8], covered: Range<usize>) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if self.sieves.as_ref().is_none_or(|sieves| sieves.iter().any(|sieve| sieve.find(flat).is_some())) {
            found.extend(self.matcher.find_overlapping_iter(flat).map(|found| found.range()));
        }
        found.extend((!covered.is_empty()).then_some(covered));
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        found
    }

    /// Where the longest ending of `flat` starts that more bytes could turn into a match.
    fn undecided_from(&self, flat: &[u8]) -> usize {
        let could_grow = |ending: &[u8]| {
            let next = self.sorted.partition_point(|pattern| pattern.as_slice() <= ending);
            self.sorted.get(next).is_some_and(|pattern| pattern.starts_with(ending))
        };
        (flat.len().saturating_sub(self.longest)..flat.len()).find(|&at| could_grow(&flat[at..])).unwrap_or(flat.len())
    }
}

/// Masks one stream. It holds back only an ending that could begin a secret.
pub struct Masker {
    secrets: Secrets,
    held: Vec<u8>,
    /// The possible beginning of a secret that was let through, so that its rest is still caught.
    shown: Vec<u8>,
    /// How many of the held bytes, not counting line breaks, the last mask already stands for.
    covered: usize,
}

impl Masker {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.advance(chunk, false)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.advance(&[], true)
    }

    fn advance(&mut self, chunk: &[u8], last: bool) -> Vec<u8> {
        let Some(patterns) = self.secrets.0.read().unwrap().clone() else { return chunk.to_vec() };
        let mut raw = std::mem::take(&mut self.held);
        raw.extend_from_slice(chunk);
        // Positions below count the bytes of `flat`: what was shown, then `raw` without line breaks.
        let mut flat = std::mem::take(&mut self.shown);
        let start = flat.len();
        extend_without_breaks(&mut flat, &raw);

        let undecided = patterns.undecided_from(&flat);
        let mut cut = undecided.max(start);
        let mut raw_cut = position_from_end(&raw, flat.len() - cut);
        let line_is_done = raw.last().is_some_and(|&byte| is_break(byte)) && flat.len() - undecided <= HARMLESS_PREFIX;
        let only_breaks_come = raw.len() - raw_cut > 4 * patterns.longest;
        if last || line_is_done || only_breaks_come {
            cut = flat.len();
            raw_cut = raw.len();
        }
        self.held = raw.split_off(raw_cut);
        self.shown = flat[undecided..cut].to_vec();

        let covered = start..start + self.covered;
        let mut ranges = patterns.ranges(&flat, covered.clone());
        ranges.retain(|range| range.end > start && range.start < cut);
        self.covered = ranges.last().map_or(0, |range| range.end).max(covered.end).saturating_sub(cut);
        if ranges.is_empty() { raw } else { replace(&raw, start, &ranges, !covered.is_empty()) }
    }
}

/// The index in `raw` of the byte that is `count` from the end, not counting line breaks.
fn position_from_end(raw: &[u8], count: usize) -> usize {
    let mut text = raw.iter().enumerate().rev().filter(|(_, byte)| !is_break(**byte));
    count.checked_sub(1).and_then(|nth| text.nth(nth)).map_or(raw.len(), |(index, _)| index)
}

/// Replaces `ranges` in `raw`, whose first byte has the position `at`.
fn replace(raw: &[u8], mut at: usize, ranges: &[Range<usize>], mut in_mask: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(raw.len());
    let mut ranges = ranges.iter().peekable();
    for &byte in raw {
        if is_break(byte) {
            out.extend((!in_mask).then_some(byte));
            continue;
        }
        match ranges.peek().filter(|range| range.start <= at) {
            Some(range) => {
                if !in_mask {
                    out.extend_from_slice(MASK);
                }
                in_mask = at + 1 < range.end;
                if !in_mask {
                    ranges.next();
                }
            }
            None => out.push(byte),
        }
        at += 1;
    }
    out
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose as b64};

    use super::*;

    fn in_pieces(secrets: &Secrets, pieces: &[&[u8]]) -> String {
        let mut masker = secrets.stream();
        let mut out: Vec<u8> = pieces.iter().flat_map(|piece| masker.push(piece)).collect();
        out.extend(masker.finish());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_secret_split_at_any_offset_is_masked() {
        let secrets = Secrets::new(["hunter2-token", "hunter2"]);
        let text = b"a hunter2-token b hunter2 c hunter";
        for at in 0..text.len() {
            assert_eq!(in_pieces(&secrets, &[&text[..at], &text[at..]]), "a *** b *** c hunter");
        }
    }

    #[test]
    fn a_multi_line_secret_is_masked_with_either_ending_and_line_by_line() {
        let secrets = Secrets::new(["{\n  first-line\n  second-line\n}\n"]);
        assert_eq!(secrets.mask("<{\r\n  first-line\r\n  second-line\r\n}>"), "<***>");
        assert_eq!(secrets.mask("2: second-line {}"), "2: *** {}");
    }

    #[test]
    fn what_python_and_bash_print_is_masked() {
        let secrets = Secrets::new(["Kennwört-'\"-9c1d"]);
        for text in [r#"Kennw\u00f6rt-'\"-9c1d"#, r#"Kennw\303\266rt-\'"-9c1d"#, r#"Kennwört-\'"-9c1d"#] {
            assert_eq!(secrets.mask(text), "***", "{text}");
        }
    }

    #[test]
    fn a_shortened_token_is_masked_but_no_word_in_a_secret() {
        let secrets = Secrets::new(["Zq8xK2mVw5Lp4Rt7Yb3Nc6Hd", "Administrator2024"]);
        assert_eq!(secrets.mask("{'Authorizati...4Rt7Yb3Nc6Hd'} Zq8xK2mVw5L..."), "{'Authorizati...***'} ***...");
        assert_eq!(secrets.mask("Administrator2"), "Administrator2");
    }

    #[test]
    fn encodings_are_masked() {
        let secrets = Secrets::new(["p@ss w/rd\"+~"]);
        for text in ["p%40ss%20w%2Frd%22%2B~", "p%40ss+w%2frd%22%2b%7e", "p%40ss%20w/rd%22%2B~", r#"p@ss w/rd\"+~"#] {
            assert_eq!(secrets.mask(text), "***", "{text}");
        }
        assert_eq!(secrets.mask(&b64::STANDARD.encode("p@ss w/rd\"+~")), "***");
    }

    #[test]
    fn a_finished_line_is_not_held_back() {
        let mut masker = Secrets::new(["yellow-submarine"]).stream();
        assert_eq!(masker.push(b"ready\n"), b"ready\n");
        assert_eq!(masker.push(b"ellow-submarine\n"), b"***\n");
    }

    #[test]
    fn endless_line_breaks_are_not_hoarded() {
        let mut masker = Secrets::new(["yellow-submarine"]).stream();
        masker.push(b"yellow-");
        for _ in 0..100 {
            masker.push(&[b'\r'; 1000]);
        }
        assert!(masker.held.len() <= 1000);
        assert_eq!(masker.push(b"submarine "), b"*** ");
    }

    fn random_pieces<'a>(rng: &mut fastrand::Rng, mut text: &'a [u8]) -> Vec<&'a [u8]> {
        std::iter::from_fn(|| text.split_off(..rng.usize(1..9).min(text.len()).max(1))).collect()
    }

    /// A two-letter alphabet makes secrets overlap each other and themselves.
    #[test]
    fn property_any_chunking_masks_exactly_the_occurrences() {
        for seed in 0..400 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut word = |max| (0..rng.usize(2..max)).map(|_| ['a', 'b'][rng.usize(..2)]).collect::<String>();
            let values = [word(7), word(9)];
            let text = word(80);
            let occurs = |value: &String, at: usize| text[at..].starts_with(value);
            let hidden = |i: usize| values.iter().any(|v| (i.saturating_sub(v.len() - 1)..=i).any(|at| occurs(v, at)));
            let visible: String = text.char_indices().filter(|(i, _)| !hidden(*i)).map(|(_, c)| c).collect();

            let secrets = Secrets::new(values.iter().map(String::as_str));
            let masked = in_pieces(&secrets, &random_pieces(&mut rng, text.as_bytes()));
            assert_eq!(masked.replace('*', ""), visible, "seed {seed}");
            assert_eq!(masked, secrets.mask(&text), "seed {seed}");
        }
    }

    #[test]
    fn property_wrapped_base64_shows_no_part_of_a_secret() {
        for seed in 0..80 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut word = |min, max| (0..rng.usize(min..max)).map(|_| rng.char('!'..='~')).collect::<String>();
            let before = word(0, 70);
            let secret = word(12, 90);
            let after = word(0, 5);
            let encoded = b64::STANDARD.encode(format!("{before}{secret}{after}"));
            let wrapped = encoded.as_bytes().chunks(rng.usize(8..77)).collect::<Vec<_>>().join(&b"\r\n"[..]);

            let masked = in_pieces(&Secrets::new([secret.as_str()]), &random_pieces(&mut rng, &wrapped));
            let shown = masked.chars().filter(|c| !"*\r\n".contains(*c)).count();
            let own = secret.len() * 8 / 6 - 1;
            assert!(shown <= encoded.len() - own + HARMLESS_PREFIX, "seed {seed}: {masked}");
        }
    }
}
