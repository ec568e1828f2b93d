//! The examples in the README and the manual.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;
use walkdir::WalkDir;

/// The README, the guide for contributors and every page of the manual.
pub fn pages() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = WalkDir::new(top.join("docs")).into_iter().map(|file| file.unwrap().into_path());
    let manual = files.filter(|file| file.extension().is_some_and(|ending| ending == "md"));
    manual.chain(["CONTRIBUTING.md", "README.md", "README.zh-CN.md"].map(|name| top.join(name))).collect()
}

/// Each fenced block in a language, with its page.
pub fn blocks(language: &str) -> Vec<(String, String)> {
    let fence = Regex::new(&format!("(?ms)^```{language}\n(.*?)^```")).unwrap();
    let of_page = |page: PathBuf| {
        let text = fs::read_to_string(&page).unwrap();
        fence.captures_iter(&text).map(|found| (page.display().to_string(), found[1].to_owned())).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}
