//! The results of evaluation while some names are not known yet.

use std::{fmt, ops::Deref};

use serde::Serialize;

/// A template with its expressions filled in, as far as they can be.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Resolved {
    Known(String),
    /// It uses a name that is not known yet. Such expressions stand as they were written.
    Pending(String),
}

impl Resolved {
    pub fn all_known(texts: &[String]) -> Vec<Self> {
        texts.iter().cloned().map(Self::Known).collect()
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }

    /// Another text, which is pending if this one is.
    pub fn with_text(&self, text: &str) -> Self {
        match self {
            Self::Known(_) => Self::Known(text.to_owned()),
            Self::Pending(_) => Self::Pending(text.to_owned()),
        }
    }

    /// Whether even its first character is not known yet.
    pub fn starts_pending(&self) -> bool {
        self.is_pending() && self.starts_with("${{")
    }
}

impl Deref for Resolved {
    type Target = str;

    fn deref(&self) -> &str {
        let (Self::Known(text) | Self::Pending(text)) = self;
        text
    }
}

impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// The value of an `if`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Truth {
    True,
    False,
    /// It uses a name that is not known yet.
    Pending,
}
