//! Reads values that are written as one piece of text.

use std::time::Duration;

use super::units;

/// A value that is written as one scalar.
pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, String> {
        units::parse_bool(text)
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        units::parse_duration(text)
    }
}

macro_rules! whole_numbers {
    ($($number:ty),*) => {$(
        impl FromText for $number {
            fn from_text(text: &str) -> Result<Self, String> {
                let min = Self::MIN;
                let max = Self::MAX;
                text.trim().parse().map_err(|_| format!("`{text}` is not a whole number from {min} to {max}"))
            }
        }
    )*};
}
whole_numbers!(u32, u64, std::num::NonZeroU8, std::num::NonZeroU32, std::num::NonZeroU64);

/// A number of bytes.
#[derive(Debug, Clone, Copy)]
pub struct Size(pub u64);

impl FromText for Size {
    fn from_text(text: &str) -> Result<Self, String> {
        units::parse_size(text).map(Self)
    }
}

/// Picks the value for a word, in any letter case.
pub fn keyword<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
        format!("`{text}` is not one of: {}", words.join(", "))
    })
}
