//! The flags that say what a job is about, which several commands take.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use clap::builder::{OsStringValueParser, TypedValueParser};
use indexmap::IndexSet;
use regex::{Regex, bytes};

use crate::{
    base::{Environment, Invalid, Origin, Repo, Sha, raw, read_text},
    forge::ci_agent::Trigger,
    plan::{ChangedCheckout, Request},
};

const MAX_CHANGED_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Inputs {
    /// A path that ends in .yml or .yaml, or a name from `jobrun list`
    pub job: String,
    /// The pull request
    #[arg(long, value_name = "N", value_parser = pull_request_number)]
    pr: Option<u64>,
    /// The repository, in place of the job's
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<Repo>,
    /// The commit, in place of the pull request's head
    #[arg(long)]
    sha: Option<Sha>,
    /// The branch that the commit is on, or that the pull request goes into
    #[arg(long, value_name = "NAME", value_parser = branch_name)]
    branch: Option<String>,
    /// Set a parameter
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = any_bytes().try_map(|text| pair(&text)))]
    params: Vec<(String, String)>,
    /// The changed paths, one on each line, in place of the pull request's; - is stdin
    #[arg(long, value_name = "FILE")]
    changed: Option<PathBuf>,
    /// Take the changed paths from git: all changes since this branch left REF
    #[arg(long, value_name = "REF", conflicts_with = "changed")]
    changed_since: Option<String>,
}

fn pull_request_number(text: &str) -> Result<u64, String> {
    let number = text.parse().ok().filter(|number| *number > 0 && !text.starts_with('+'));
    number.ok_or_else(|| "a pull request is given by its number, in digits".into())
}

fn branch_name(text: &str) -> Result<String, String> {
    match text.strip_prefix("refs/heads/").unwrap_or(text) {
        "" => Err("it is empty".into()),
        name => Ok(name.to_owned()),
    }
}

/// Takes an argument that need not be UTF-8.
pub fn any_bytes() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(raw::os_to_text)
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| "write it as NAME=VALUE".into())
}

impl Inputs {
    /// Changed paths are relative to `root`.
    pub fn request(&self, root: &Path, environment: &Environment) -> Result<Request, Invalid> {
        let given =
            Trigger { repo: self.repo.clone(), pr: self.pr, sha: self.sha.clone(), branch: self.branch.clone() };
        let Trigger { repo, pr, sha, branch } = Trigger::under(given, environment)?;
        let (changed, changed_in) = match (&self.changed, &self.changed_since) {
            (Some(file), _) => {
                let paths = parse(&read_list(file)?, &environment.absolute(root));
                let paths = paths.and_then(|paths| one_on_each_line(paths, root));
                (Some(paths.map_err(|why| Invalid::new(format!("--changed: {why}")))?), None)
            }
            (_, Some(base)) => {
                Some(changed_since(base, root).map_err(|why| Invalid::new(format!("--changed-since: {why}")))?).unzip()
            }
            _ => (None, None),
        };
        let file = self.changed.iter().map(|file| ("--changed", raw::os_to_text(file)));
        let as_given = file.chain(self.changed_since.iter().map(|base| ("--changed-since", base.clone()))).collect();
        Ok(Request {
            repo,
            pr,
            sha,
            branch,
            params: self.params.clone(),
            changed,
            changed_in,
            as_given,
            ..Request::default()
        })
    }
}

/// Some tools give all paths on one line. As one path, that could match `**/*.md` and skip the job.
fn one_on_each_line(paths: Vec<String>, root: &Path) -> Result<Vec<String>, String> {
    let is_several = |line: &&String| {
        let looks_like_a_file = |word: &&str| root.join(word).is_file() || Path::new(word).extension().is_some();
        line.split([' ', ',']).filter(looks_like_a_file).count() > 1 && !root.join(raw::on_disk(line)).exists()
    };
    match paths.iter().find(is_several).filter(|_| paths.len() == 1) {
        Some(_) => Err("its only line seems to have several paths; put each on a line of its own".into()),
        None => Ok(paths),
    }
}

fn read_list(file: &Path) -> Result<String, Invalid> {
    match file.to_str() {
        Some("-") => read_text("stdin", std::io::stdin(), MAX_CHANGED_BYTES),
        _ => Origin::Disk(file.into()).read_up_to(MAX_CHANGED_BYTES),
    }
}

/// Committed or not. A renamed file counts under both of its names.
fn changed_since(base: &str, root: &Path) -> Result<(Vec<String>, ChangedCheckout), String> {
    let git = |arguments: &[&str]| {
        let output = Command::new("git")
            .args(arguments)
            .current_dir(root)
            .output()
            .map_err(|error| format!("cannot run git: {error}"))?;
        let stderr = String::from_utf8_lossy(&output.stderr).lines().next().map(str::to_owned);
        match output.status.success() {
            true => Ok(raw::to_text(&output.stdout)),
            false => {
                Err(stderr.unwrap_or(format!("HEAD has no commit in common with {base}; is this a shallow clone?")))
            }
        }
    };
    let parting = git(&["merge-base", "--", base, "HEAD"])?;
    let diff = |to: &[&str]| {
        git(&[&["diff", "--name-only", "--no-renames", "--no-relative", "-z", parting.trim()], to].concat())
    };
    let new = git(&["ls-files", "--others", "--exclude-standard", "--full-name", "-z", "--", ":/"])?;
    // An edit that is not committed may undo a change that is.
    let all = diff(&["--"])? + &diff(&["HEAD", "--"])? + &new;
    let all = IndexSet::<_>::from_iter(all.split_terminator('\0'));
    let directory = git(&["rev-parse", "--show-prefix"])?;
    let inside = all.iter().filter_map(|path| path.strip_prefix(directory.trim_end_matches('\n')));
    let paths = Vec::from_iter(inside.map(str::to_owned));
    let has_other_changes = paths.len() < all.len();
    let head_and_parents = git(&["rev-list", "--parents", "-1", "HEAD", "--"])?;
    let commits = head_and_parents.split_whitespace().step_by(2).map(str::to_owned).collect();
    Ok((paths, ChangedCheckout { commits, has_other_changes }))
}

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
    let root = format!("{}/", raw::os_to_text(root));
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
    raw::to_text(&ESCAPE.replace_all(&raw::from_text(inside), byte))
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
