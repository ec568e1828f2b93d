//! Values that are written as one piece of text, such as durations, sizes and truth values.

use std::time::Duration;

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
        parse_bool(text)
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_duration(text)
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
whole_numbers!(u32, u64, std::num::NonZeroU8, std::num::NonZeroU32, std::num::NonZeroU64, std::num::NonZeroUsize);

/// A number of bytes.
#[derive(Debug, Clone, Copy)]
pub struct Size(pub u64);

impl FromText for Size {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_size(text).map(Self)
    }
}

/// Picks the value for a word, in any letter case.
pub fn keyword<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
        format!("`{text}` is not one of: {}", words.join(", "))
    })
}

/// Longer than any job, and far from overflowing a clock.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Lower case, because humantime reads `30M` as thirty months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(format!("`{text}` is longer than the limit of one year")),
        Err(_) => Err(format!("`{text}` is not a duration; write it like 90s, 30m or 1h30m")),
    }
}

/// Reads a size the way Docker does: `16g`, `16gb` and `16GiB` are all 16 × 2³⁰ bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let wrong = || format!("`{text}` is not a size; write it like 512M or 16G");
    let lower = text.trim().to_lowercase();
    let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
    let (number, unit) = lower.split_at(digits);
    let power = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        "p" | "pb" | "pib" => 5,
        _ => return Err(wrong()),
    };
    let bytes = number.parse::<f64>().map_err(|_| wrong())? * 1024f64.powi(power);
    if bytes < i64::MAX as f64 { Ok(bytes as u64) } else { Err(wrong()) }
}

/// The ways to write a truth value, as (true, false).
pub const BOOL_SPELLINGS: [(&str, &str); 4] = [("true", "false"), ("on", "off"), ("yes", "no"), ("1", "0")];

pub fn parse_bool(text: &str) -> Result<bool, String> {
    let word = text.trim().to_lowercase();
    BOOL_SPELLINGS
        .iter()
        .find(|(yes, no)| word == *yes || word == *no)
        .map(|(yes, _)| word == *yes)
        .ok_or_else(|| format!("`{text}` is not on/off, true/false, yes/no or 1/0"))
}

pub fn show_count(count: u64, singular: &str, plural: &str) -> String {
    format!("{count} {}", if count == 1 { singular } else { plural })
}

pub fn show_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(5);
    let value = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
    format!("{} {unit}", value.trim_end_matches(".0"))
}

pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if seconds < 60 {
        format!("{}s", format!("{:.1}", duration.as_secs_f64()).trim_end_matches(".0"))
    } else {
        humantime::format_duration(Duration::from_secs(seconds)).to_string()
    }
}

pub fn show_seconds(seconds: f64) -> String {
    show_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Seconds to the millisecond, for results.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for text in ["16g", "16G", "16gb", "16 GiB", "16384m"] {
            assert_eq!(parse_size(text), Ok(16 << 30), "{text}");
        }
        assert_eq!(parse_size("1.5k"), Ok(1536));
        for text in ["", "g", "-1", "1e3", "16x", "1.2.3", "99999999p"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit_and_m_is_minutes() {
        assert_eq!(parse_duration("30M"), Ok(Duration::from_secs(1800)));
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert!(parse_duration("90").unwrap_err().contains("90s"));
        assert!(parse_duration("500years").unwrap_err().contains("one year"));
    }

    #[test]
    fn figures_are_shown_briefly() {
        assert_eq!([0, 1536, 64 << 20].map(show_size), ["0 B", "1.5 KiB", "64 MiB"]);
        assert_eq!([250, 10_000, 61_900].map(|ms| show_duration(Duration::from_millis(ms))), ["0.2s", "10s", "1m 1s"]);
    }
}
