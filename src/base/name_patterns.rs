//! Picks items by their names.

use std::collections::HashSet;

use globset::{Glob, GlobSet};

use super::path_pattern::is_literal;

/// Each pattern is a glob, in which `*` also matches `/`. It matches its own text too, since a name may have brackets.
#[derive(Default)]
pub struct NamePatterns {
    exact: HashSet<String>,
    globs: GlobSet,
}

impl NamePatterns {
    pub fn new(patterns: &[String]) -> Self {
        let globs = patterns.iter().filter(|pattern| !is_literal(pattern)).flat_map(|pattern| Glob::new(pattern));
        Self { exact: patterns.iter().cloned().collect(), globs: GlobSet::new(globs).unwrap_or_default() }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.exact.contains(name) || self.globs.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_glob_or_the_name_itself() {
        let patterns = NamePatterns::new(&["*_gpu.py", "test_add[fp16]", "broken["].map(String::from));
        let names = ["ops/test_gpu.py", "test_add[fp16]", "broken[", "test_add", "test_gpu.pyc"];
        assert_eq!(names.map(|name| patterns.matches(name)), [true, true, true, false, false]);
    }
}
