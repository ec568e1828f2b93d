//! `${{ }}` in values: parsing, and evaluation against the names known so far.

mod calls;
mod engine;
mod scope;
mod template;
mod typed_uses;
mod values;

pub use engine::Expression;
pub use scope::Scope;
pub use template::{Condition, Data, Dynamic, Resolved, Template, Truth, Words};
pub use values::{is_within, to_value};

/// The fields of `pr`.
pub const PR_FIELDS: [&str; 9] = ["number", "sha", "base", "head", "title", "body", "author", "labels", "base_commits"];
