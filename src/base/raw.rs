//! Carries any bytes in a `String`, and gives the same bytes back. So names, values and scripts pass through in any encoding.
//!
//! UTF-8 is itself. Each other byte 0xNN is a *raw byte*, for which the private character U+10FFNN stands.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

const FIRST: u32 = 0x10_ff00;

fn character_for(byte: u8) -> char {
    char::from_u32(FIRST + u32::from(byte)).expect("Unicode ends at 0x10ffff")
}

/// The raw byte that a character stands for. It is never ASCII, so it cannot mean anything to a shell.
pub fn byte_of(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(FIRST)?).ok().filter(|byte| !byte.is_ascii())
}

pub fn is_utf8(text: &str) -> bool {
    text.is_ascii() || text.chars().all(|character| byte_of(character).is_none())
}

pub fn to_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match byte_of(character) {
                None => text.push(character),
                // The input may have one of the private characters itself.
                Some(_) => text.extend(character.to_string().bytes().map(character_for)),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(character_for));
    }
    text
}

pub fn from_text(text: &str) -> Cow<'_, [u8]> {
    if is_utf8(text) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match byte_of(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes.into()
}

pub fn os_to_text(value: impl AsRef<OsStr>) -> String {
    to_text(value.as_ref().as_bytes())
}

pub fn os_from_text(text: &str) -> OsString {
    OsString::from_vec(from_text(text).into_owned())
}

/// The name on disk of a path that was made from text.
pub fn on_disk(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    path.to_str().map_or_else(|| path.to_owned(), |text| os_from_text(text).into())
}

/// For `#[serde(with)]`. serde itself refuses a path that is not UTF-8.
pub mod path {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&os_to_text(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        String::deserialize(deserializer).map(on_disk)
    }
}

/// For a person, with each raw byte as `\xNN`.
pub fn shown(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match byte_of(character) {
            Some(byte) => shown += &format!("\\x{byte:02X}"),
            None => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_utf8_is_itself() {
        let pieces: [&[u8]; 8] = [
            b"a'",
            b"\xd6\xd0",
            b"\x95\\",
            "中".as_bytes(),
            b"\xe4\xb8",
            b"\xad",
            "\u{10ffd6}".as_bytes(),
            "\u{10ff27}".as_bytes(),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes = Vec::from_iter((0..rng.usize(..8)).map(|_| pieces[rng.usize(..8)])).concat();
            assert_eq!(from_text(&to_text(&bytes)), bytes);
        }
        assert_eq!(shown(&to_text(b"\xd6\xd0 \xe4\xb8\xad")), r"\xD6\xD0 中");
    }
}
