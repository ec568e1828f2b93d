//! `extends`: merges a job file's tree over those of its bases.

use super::{KEYS, texts::JobTexts};
use crate::{
    base::input::{Invalid, Origin},
    lang::yaml::{self, Entry, Node, Shape},
};

const MAX_BASES: usize = 16;

pub fn with_bases(origin: &Origin, texts: &mut JobTexts) -> Result<Node, Invalid> {
    let mut read = |origin: &Origin| yaml::parse(origin.clone(), texts.read(origin)?);
    let mut chain = vec![read(origin)?];
    while let Some(extends) = chain[chain.len() - 1].fields(KEYS)?.entry("extends") {
        let span = &extends.value.span;
        if chain.len() > MAX_BASES {
            return Err(span.error(format!("`extends` goes in a circle, or through more than {MAX_BASES} files")));
        }
        let base = span.document.origin.beside(extends.value.text()?);
        chain.push(read(&base).map_err(|error| error.or_at(span))?);
    }
    Ok(chain.into_iter().rev().reduce(|base, over| merge(base, over, true)).expect("the chain starts with one file"))
}

/// Maps merge, the top level's `skip` adds up, and all else is replaced.
fn merge(base: Node, over: Node, top: bool) -> Node {
    let shape = match (base.shape, over.shape) {
        (Shape::Map(mut entries), Shape::Map(newer)) => {
            for new in newer {
                match entries.iter_mut().find(|old| old.key.value == new.key.value) {
                    Some(old) if top && new.key.value == "skip" => {
                        old.value.shape = Shape::List([old.value.items(), new.value.items()].concat());
                    }
                    Some(old) if top && new.key.value == "container" => {
                        // A base's image or build gives way to either.
                        let is_origin = |entry: &Entry| ["image", "build"].contains(&entry.key.value.as_str());
                        let newer = new.value.entries().unwrap_or_default().iter().find(|entry| is_origin(entry));
                        if let (Shape::Map(older), Some(newer)) = (&mut old.value.shape, newer) {
                            older.retain(|entry| !is_origin(entry) || entry.key.value == newer.key.value);
                        }
                        old.value = merge(old.value.clone(), new.value, false);
                    }
                    Some(old) => old.value = merge(old.value.clone(), new.value, false),
                    None => entries.push(new),
                }
            }
            Shape::Map(entries)
        }
        (_, shape) => shape,
    };
    Node { span: over.span, shape }
}
