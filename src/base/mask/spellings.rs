//! The forms in which programs print a secret.

use base64::{Engine, engine::general_purpose as b64};

use crate::base::raw;

/// Shorter parts of a secret (one of its lines, a piece of its encoding) would match innocent text.
const MIN_PART_LENGTH: usize = 6;
/// A run of this many characters from a token is masked, even without the rest.
const PIECE_LENGTH: usize = 10;
const MAX_TOKEN_LENGTH: usize = 256;

/// They have no line breaks.
pub fn spellings(secret: &str) -> Vec<Vec<u8>> {
    let mut parts: Vec<String> = secret.lines().map(|line| line.trim().to_owned()).collect();
    for value in [secret, secret.trim()] {
        parts.extend(escaped_spellings(value));
        parts.extend(base64_spellings(&raw::from_text(value)));
        parts.extend(url_spellings(&raw::from_text(value)));
    }
    parts.extend(pieces_of_token(secret.trim()));
    parts.retain(|part| raw::from_text(part).len() >= MIN_PART_LENGTH);
    parts.push(secret.trim().to_owned());
    let flat = parts
        .iter()
        .map(|part| raw::from_text(part).iter().copied().filter(|&byte| !is_break(byte)).collect::<Vec<u8>>());
    flat.filter(|part| !part.is_empty()).collect()
}

/// As JSON, the filters `tojson` and `escape`, XML, Python's `repr` and a shell's `set -x` write it.
fn escaped_spellings(secret: &str) -> [String; 10] {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    // Python's way to keep a byte that is not UTF-8.
    let as_surrogate = |c: char| raw::byte_of(c).map_or(String::from(c), |byte| format!("\\udc{byte:x}"));
    let json_with = |is_escaped: fn(char) -> bool| {
        let escape = |c: char| match raw::byte_of(c) {
            Some(_) => as_surrogate(c),
            None => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        json.chars().map(|c| if is_escaped(c) { escape(c) } else { String::from(c) }).collect()
    };
    let xml = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let html = xml.replace('"', "&quot;").replace('\'', "&#x27;").replace('/', "&#x2f;");
    let quoted = secret.replace('\\', r"\\").replace('\'', r"\'");
    let in_octal = |byte: u8| if byte.is_ascii() { char::from(byte).into() } else { format!("\\{byte:o}") };
    let in_hex = |byte: u8| if byte.is_ascii() { char::from(byte).into() } else { format!("\\x{byte:x}") };
    [
        json.into(),
        json_with(|c| "<>&'".contains(c)),
        json_with(|c| !c.is_ascii()),
        xml,
        html,
        secret.replace('\'', r"'\''"),
        raw::from_text(&quoted).iter().copied().map(in_octal).collect(),
        raw::from_text(&quoted).iter().copied().map(in_hex).collect(),
        quoted.chars().map(as_surrogate).collect(),
        quoted,
    ]
}

/// What is left of a token when a program shortens it, as pytest does. Pieces that look like words would match innocent text.
fn pieces_of_token(secret: &str) -> impl Iterator<Item = String> {
    let is_token = secret.len() <= MAX_TOKEN_LENGTH && !secret.contains([' ', '\n', ':']);
    let looks_random = |piece: &&[u8]| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        let changes = piece.array_windows().filter(|[one, next]| kinds.iter().any(|is| is(one) != is(next)));
        piece.iter().all(u8::is_ascii_alphanumeric) && changes.count() >= 3
    };
    let pieces = secret.as_bytes().windows(PIECE_LENGTH).filter(move |_| is_token).filter(looks_random);
    pieces.map(|piece| String::from_utf8_lossy(piece).into_owned())
}

/// The secret alone, and at each of the three alignments that it can have inside a longer text,
/// less the characters at the edges that depend on its neighbours.
fn base64_spellings(secret: &[u8]) -> Vec<String> {
    let mut all = Vec::new();
    for engine in [b64::STANDARD, b64::URL_SAFE] {
        all.push(engine.encode(secret));
        for offset in 0..3usize {
            let encoded = engine.encode([&[0; 2][..offset], secret].concat());
            let own = (offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6;
            all.extend(encoded.get(own).map(str::to_owned));
        }
    }
    all
}

/// Encoders disagree on which punctuation stays, on spaces, and on the case of hex digits.
fn url_spellings(secret: &[u8]) -> Vec<String> {
    let mut all = Vec::new();
    for kept in ["", "-_.", "-_.~", "-_.*", "-_.~/", "-_.~!*'()"] {
        for (space, upper) in [("%20", true), ("%20", false), ("+", true), ("+", false)] {
            let encode = |byte: u8| match byte {
                b' ' => space.to_owned(),
                _ if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) => char::from(byte).into(),
                _ if upper => format!("%{byte:02X}"),
                _ => format!("%{byte:02x}"),
            };
            all.push(secret.iter().copied().map(encode).collect());
        }
    }
    all
}

pub fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
