//! Values and names in expressions.

/// Whether the dotted `name` is `prefix` or something inside it.
pub fn is_within(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
