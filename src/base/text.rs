//! Makes text from outside safe and short enough to show.

/// Text from outside, made fit for one line of a log: no line breaks, no escape sequences, and
/// nothing that GitHub would take for a command in the middle of a line.
pub fn plain(text: &str) -> String {
    let visible = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(visible).collect::<String>().replace("##[", "## [")
}

/// The beginning of a text that may be long.
pub fn brief(text: &str) -> String {
    text.char_indices().nth(100).map_or(text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
