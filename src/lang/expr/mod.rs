//! `${{ }}` in values: parsing, and evaluation against the names known so far.

mod calls;
mod engine;
mod limits;
mod resolved;
mod scope;
mod template;
mod typed_uses;

pub use engine::Expression;
pub use resolved::{Resolved, Truth};
pub use scope::{Scope, to_value};
pub use template::{Condition, Data, Dynamic, Template, Words};

/// The fields of `pr`.
pub const PR_FIELDS: [&str; 9] = ["number", "sha", "base", "head", "title", "body", "author", "labels", "base_commits"];

/// Whether the dotted `name` is `prefix` or something inside it.
pub fn is_within(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
