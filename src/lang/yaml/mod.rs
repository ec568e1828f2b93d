//! YAML as a tree of located text.
//!
//! No scalar is ever given a type here, so `ON`, `3.10` and `0755` stay as they were written.
//! Every node keeps its place, even after the trees of several files have been merged.

mod node;
mod parse;

pub use node::{Entry, Fields, FromNode, Located, Node, OneOrMany, Shape};
#[cfg(test)]
pub use parse::sample;
pub use parse::{parse, read};
