//! Reads a `docker run` line as it stands in a shell script. Nothing in it is run or expanded.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{invalid::Invalid, options};

/// Stands for a `$(command)` while the line is cut into words.
const HOLE: char = '\u{f8fe}';

static HERE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\(pwd( -P)?\)|`pwd`|\$\{PWD\}|\$PWD\b").unwrap());
static CALLER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\$\(id -u\)|\$\{?UID\}?)("?:"?(\$\(id -g\)|\$\{?GID\}?))?"#).unwrap());
static COMMAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`").unwrap());
static FILLED: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!(r"{HOLE}(\d+){HOLE}")).unwrap());
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\w+)|\$\{(\w+)(?::?-([^}']*))?\}|^~").unwrap());

pub struct Line {
    /// Each by its long name.
    pub flags: Vec<options::Flag>,
    pub image: String,
    pub command: Vec<String>,
}

impl Line {
    pub fn read(text: &str) -> Result<Self, Invalid> {
        let (text, mut commands) = (text.replace("\r\n", "\n"), Vec::new());
        let holed = COMMAND.replace_all(&text, |found: &Captures| {
            commands.push(found[0].to_owned());
            format!("{HOLE}{}{HOLE}", commands.len() - 1)
        });
        let words = shlex::split(&holed.replace("\\\n", " "))
            .ok_or_else(|| Invalid::new("--from-docker: a quote is not closed"))?;
        let refill = |found: &Captures| {
            found[1].parse().ok().and_then(|at: usize| commands.get(at)).cloned().unwrap_or_default()
        };
        let words: Vec<String> = words.iter().map(|word| FILLED.replace_all(word, refill).into_owned()).collect();
        let run = words
            .iter()
            .position(|word| word == "run")
            .filter(|at| words[..*at].iter().any(|word| word.ends_with("docker") || word.ends_with("podman")));
        let run = run.ok_or_else(|| Invalid::new("--from-docker: this is not a `docker run` line"))?;
        let (mut flags, rest) = options::leading_flags(&words[run + 1..])?;
        if words[..run].iter().any(|word| word.ends_with("nvidia-docker")) {
            flags.push(("--runtime".into(), Some("nvidia".into())));
        }
        match rest {
            [] => Err(Invalid::new("--from-docker: the line names no image")),
            [unknown, flag, ..] if flag.starts_with('-') && unknown.starts_with('$') => {
                Err(Invalid::new(format!("--from-docker: {unknown} may be flags or the image"))
                    .help("put its value in its place"))
            }
            [image, command @ ..] => Ok(Self { flags, image: image.clone(), command: command.to_vec() }),
        }
    }

    /// The command as a script, if there is one.
    pub fn script(&self, entrypoint: Option<&str>) -> Option<String> {
        let words: Vec<&str> = entrypoint
            .into_iter()
            .filter(|name| !name.is_empty())
            .chain(self.command.iter().map(String::as_str))
            .collect();
        let is_shell = |word: &str| ["sh", "bash"].contains(&word.rsplit('/').next().unwrap_or_default());
        // Variables and commands are left for the phase's shell to expand.
        let quote = |word: &&str| match word.contains(['$', '`']) {
            true => format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")),
            false if ["&&", "||", "|", ";", ">", "2>&1"].contains(word) => (*word).to_owned(),
            false => crate::shell::quote_if_needed(word),
        };
        match words[..] {
            [] => None,
            [shell] if is_shell(shell) => None,
            [shell, flags, script] if is_shell(shell) && flags.starts_with('-') && flags.contains('c') => {
                Some(script.trim().into())
            }
            _ => Some(words.iter().map(quote).collect::<Vec<_>>().join(" ")),
        }
    }
}

/// The path below the current folder that `source` means, if it means one.
pub fn below_here(source: &str) -> Option<String> {
    let path = HERE.replace(source, ".");
    (path == "." || path.starts_with("./")).then(|| path.trim_end_matches('/').to_owned())
}

pub fn is_caller(user: &str) -> bool {
    CALLER.find(user).is_some_and(|found| found.len() == user.len())
}

/// The shell's variables as expressions.
pub fn as_template(text: &str) -> Result<String, Invalid> {
    let text = HERE.replace_all(text, "$$PWD");
    if let Some(command) = COMMAND.find(&text) {
        let error = Invalid::new(format!("--from-docker: a job file cannot run {}", command.as_str()));
        return Err(error.help("put its output, or a variable, in its place"));
    }
    let expression = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map_or("HOME", |name| name.as_str());
        let default = found.get(3).map(|default| format!(" | default('{}')", default.as_str())).unwrap_or_default();
        format!("${{{{ host_env.{name}{default} }}}}")
    };
    Ok(VARIABLE.replace_all(&text, expression).into_owned())
}

/// The name of the variable that is all of `text`.
pub fn whole_variable(text: &str) -> Option<&str> {
    let found = VARIABLE.captures(text).filter(|found| found[0].len() == text.len() && found.get(3).is_none())?;
    found.get(1).or(found.get(2)).map(|name| name.as_str())
}
