//! A pattern for paths, as CI tools write them: a glob, or `!` and a glob for what to leave out.

use std::fmt;

use globset::{GlobBuilder, GlobMatcher};

use super::from_text::FromText;

#[derive(Debug, Clone)]
pub struct PathPattern {
    pub matcher: GlobMatcher,
    pub is_exclusion: bool,
}

impl PathPattern {
    /// Without its `!`.
    pub fn glob(&self) -> &str {
        self.matcher.glob().glob()
    }
}

pub fn is_literal(glob: &str) -> bool {
    !glob.contains(['*', '?', '[', '{', '\\'])
}

impl FromText for PathPattern {
    fn from_text(text: &str) -> Result<Self, String> {
        let excluded = text.strip_prefix('!');
        let glob = excluded.unwrap_or(text);
        if glob.split('/').any(|part| part == "..") {
            return Err("this path cannot have `..` in it".into());
        }
        if glob.starts_with("~/") || glob.starts_with('$') {
            return Err("no shell expands a pattern; write the path out in full".into());
        }
        let glob = glob.trim_start_matches("./").trim_end_matches('/');
        let glob = GlobBuilder::new(if matches!(glob, "" | ".") { "**" } else { glob }).literal_separator(true).build();
        Ok(Self {
            matcher: glob.map_err(|error| error.to_string())?.compile_matcher(),
            is_exclusion: excluded.is_some(),
        })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_exclusion { "!" } else { "" }, self.glob())
    }
}
