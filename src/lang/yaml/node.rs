//! The tree of a YAML file, and how typed values are read from it.

use indexmap::IndexMap;

use crate::base::{FromText, Invalid, Span};

pub trait FromNode: Sized {
    fn from_node(node: &Node) -> Result<Self, Invalid>;
}

impl Node {
    pub fn decode<T: FromNode>(&self) -> Result<T, Invalid> {
        T::from_node(self)
    }

    /// Whether nothing was written after the key.
    pub fn is_empty(&self) -> bool {
        matches!(&self.shape, Shape::Text(text) if text.is_empty())
    }

    pub fn text(&self) -> Result<&str, Invalid> {
        match &self.shape {
            Shape::Text(text) => Ok(text),
            Shape::List(_) => Err(self.span.error("expected text, but this is a list")),
            Shape::Map(_) => {
                Err(self.span.error("expected text, but this is a map").help("text with `: ` or `{` needs quotes"))
            }
        }
    }

    /// A list's items, or else the node as the only item.
    pub fn items(&self) -> &[Node] {
        match &self.shape {
            Shape::List(items) => items,
            _ if self.is_empty() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Result<&[Entry], Invalid> {
        match &self.shape {
            Shape::Map(entries) => Ok(entries),
            _ if self.is_empty() => Ok(&[]),
            _ => Err(self.span.error("expected a map of `key: value` here")),
        }
    }

    /// Opens a map that may have only the `known` keys.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'_>, Invalid> {
        let entries = self.entries().map_err(|error| error.help(format!("its keys can be: {}", known.join(", "))))?;
        if let Some(Entry { key, .. }) = entries.iter().find(|entry| !known.contains(&entry.key.value.as_str())) {
            let error = key.span.error(format!("unknown key `{}`", key.value));
            return Err(error.suggest(&key.value, known.iter().copied()));
        }
        Ok(Fields { span: &self.span, entries })
    }
}

pub struct Fields<'a> {
    span: &'a Span,
    entries: &'a [Entry],
}

impl<'a> Fields<'a> {
    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.key.value == key)
    }

    pub fn optional<T: FromNode>(&self, key: &str) -> Result<Option<T>, Invalid> {
        self.entry(key).map(|entry| entry.value.decode()).transpose()
    }

    pub fn or_default<T: FromNode + Default>(&self, key: &str) -> Result<T, Invalid> {
        Ok(self.optional(key)?.unwrap_or_default())
    }

    pub fn required<T: FromNode>(&self, key: &str) -> Result<T, Invalid> {
        self.optional(key)?.ok_or_else(|| self.span.error(format!("the key `{key}` is missing here")))
    }

    /// Which of `keys` is there, when exactly one must be.
    pub fn one_of(&self, keys: &[&'static str]) -> Result<&'static str, Invalid> {
        let mut present = keys.iter().filter_map(|key| Some((*key, self.entry(key)?)));
        match (present.next(), present.next()) {
            (Some((key, _)), None) => Ok(key),
            (Some((first, _)), Some((second, entry))) => {
                Err(entry.key.span.error(format!("`{second}` cannot go together with `{first}`")))
            }
            (None, _) => Err(self.span.error(format!("one of these keys is needed here: {}", keys.join(", ")))),
        }
    }

    /// Refuses `keys`, which would have no effect beside the key `chosen`.
    pub fn refuse(&self, keys: &[&str], chosen: &str) -> Result<(), Invalid> {
        match keys.iter().find_map(|key| self.entry(key)) {
            Some(Entry { key, .. }) => Err(key.span.error(format!("`{}` has no meaning with `{chosen}`", key.value))),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

impl<T: FromNode> FromNode for Located<T> {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        Ok(Self { value: node.decode()?, span: node.span.clone() })
    }
}

/// A list, where one item may be written without the brackets.
impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        node.items().iter().map(T::from_node).collect()
    }
}

/// A list that may not be empty.
#[derive(Debug, Clone)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T: FromNode> FromNode for OneOrMany<T> {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let items: Vec<T> = node.decode()?;
        if items.is_empty() { Err(node.span.error("at least one value is needed here")) } else { Ok(Self(items)) }
    }
}

impl<K: FromText + Eq + std::hash::Hash, V: FromNode> FromNode for IndexMap<K, V> {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let pair = |Entry { key, value }: &Entry| {
            Ok((K::from_text(&key.value).map_err(|why| key.span.error(why))?, value.decode()?))
        };
        node.entries()?.iter().map(pair).collect()
    }
}

impl<T: FromText> FromNode for T {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        T::from_text(node.text()?).map_err(|why| node.span.error(why))
    }
}

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub enum Shape {
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Located<String>,
    pub value: Node,
}
