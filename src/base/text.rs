//! Makes text from outside safe and short enough to show.

use std::error::Error;

use super::raw;

const BRIEF_LENGTH: usize = 100;

/// Text from outside, made fit for one line of a log: no line breaks, no escape sequences, and
/// nothing that GitHub would take for a command in the middle of a line.
pub fn plain(text: &str) -> String {
    let visible = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    raw::shown(text).chars().map(visible).collect::<String>().replace("##[", "## [")
}

/// The beginning of a text that is masked already, such as a result's. For any other, use `Secrets::brief` or [`first_names`].
pub fn brief(text: &str) -> String {
    cut(text, BRIEF_LENGTH)
}

/// Stands for the rest of a text.
pub const CUT: &str = "...";

/// The first `length` characters of a text that is masked already.
pub fn cut(text: &str, length: usize) -> String {
    text.char_indices().nth(length).map_or(text.to_owned(), |(end, _)| format!("{}{CUT}", &text[..end]))
}

/// The beginning of a list that may be long. No name is cut, so a secret in one can still be masked.
pub fn first_names(names: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    let mut text = String::new();
    for name in names {
        if !text.is_empty() {
            text += separator;
        }
        if text.len() >= BRIEF_LENGTH {
            return text + "...";
        }
        text += name.as_ref();
    }
    text
}

/// The innermost cause: HTTP libraries wrap "connection refused" in layers that say nothing.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_cut_only_between_names() {
        let long = "a".repeat(120);
        assert_eq!(first_names(["one", "two"], ", "), "one, two");
        assert_eq!(first_names(["one", &long, "two"], " "), format!("one {long} ..."));
    }
}
