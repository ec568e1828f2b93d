//! Reads the file of `--changed`. A list that is misread selects no test, so each of git's formats is read or refused.

use std::{path::Path, sync::LazyLock};

use regex::{Regex, bytes};

/// A record of `--name-status`: a letter, and for a rename or a copy its score.
static STATUS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(?:[ADMTUXB]\d{0,3}|[RC]\d{1,3})$").unwrap());

/// What a line looks like in the formats that are not read.
static OTHER_FORMATS: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"^diff --git |^--- a/", "a patch"),
        (r"^:\d{6} \d{6} ", "`git diff --raw`"),
        (r"^(\d+|-)\t(\d+|-)\t", "`git diff --numstat`"),
        (r"^ .* \| +(\d+|Bin)\b", "`git diff --stat`"),
        (r"^([ MADRCUT][MADRCUT]|[MADRCT] |\?\?) \S", "`git status`"),
        (r#"^\s*(\[\s*($|["{\]])|\{\s*($|"))"#, "JSON"),
    ]
    .map(|(pattern, name)| (Regex::new(pattern).unwrap(), name))
});

/// Gives paths relative to `root`.
pub fn parse(list: &str, root: &Path) -> Result<Vec<String>, String> {
    let is_nul_separated = list.contains('\0');
    let separators: &[char] = if is_nul_separated { &['\0'] } else { &['\n', '\r'] };
    let records = Vec::from_iter(list.split(separators).filter(|record| !record.trim().is_empty()));
    for record in &records {
        if let Some((_, format)) = OTHER_FORMATS.iter().find(|(pattern, _)| pattern.is_match(record)) {
            return Err(format!(
                "this looks like {format}; give one path on each line, as `git diff --name-only` does"
            ));
        }
    }
    let paths = match records.first() {
        Some(first) if is_nul_separated && STATUS.is_match(first) => without_statuses(&records),
        _ if is_nul_separated => records.into_iter().map(str::to_owned).collect(),
        _ => records.into_iter().flat_map(paths_in_line).collect(),
    };
    let root = format!("{}/", root.display());
    Ok(paths.iter().map(|path| path.strip_prefix(&root).unwrap_or(path).trim_start_matches("./").to_owned()).collect())
}

/// For `--name-status -z`, where one path follows each status, or two for a rename or a copy.
fn without_statuses(records: &[&str]) -> Vec<String> {
    let mut records = records.iter();
    let mut paths = Vec::new();
    while let Some(status) = records.next() {
        let count = if status.starts_with(['R', 'C']) { 2 } else { 1 };
        paths.extend(records.by_ref().take(count).map(|path| (*path).to_owned()));
    }
    paths
}

fn paths_in_line(line: &str) -> Vec<String> {
    match line.trim().split_once('\t') {
        Some((status, paths)) if STATUS.is_match(status) => paths.split('\t').map(unquoted).collect(),
        _ => vec![unquoted(line.trim())],
    }
}

/// git quotes a name that is not ASCII, with its bytes in octal.
fn unquoted(line: &str) -> String {
    let Some(inside) = line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return line.to_owned() };
    static ESCAPE: LazyLock<bytes::Regex> = LazyLock::new(|| bytes::Regex::new(r"\\([0-3][0-7]{2}|.)").unwrap());
    let byte = |found: &bytes::Captures| match found[1] {
        [high, middle, low] if high.is_ascii_digit() => vec![(high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0')],
        [b't'] => vec![b'\t'],
        [b'n'] => vec![b'\n'],
        ref other => other.to_vec(),
    };
    String::from_utf8_lossy(&ESCAPE.replace_all(inside.as_bytes(), byte)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_paths_is_read_as_tools_write_it() {
        let list = "./a\n\n  /top/b c \n\"d/\\346\\226\\207\\\"\"\n[id]/page.js";
        assert_eq!(parse(list, Path::new("/top")).unwrap(), ["a", "b c", "d/文\"", "[id]/page.js"]);
    }
}
