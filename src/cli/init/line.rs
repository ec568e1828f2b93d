//! Reads a `docker run` line as it stands in a shell script. Nothing in it is run or expanded.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{base::Invalid, lang::docker_flags, shell::quote_if_needed};

/// Stands for a `$(command)` while the line is cut into words.
const HOLE: char = '\u{f8fe}';

/// The variables that name the directory in which a CI step runs.
const CHECKOUT: &str = "PWD|GITHUB_WORKSPACE|CI_PROJECT_DIR";

static HERE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"\$\(pwd( -P)?\)|`pwd`|\$\{{({CHECKOUT})\}}|\$({CHECKOUT})\b")).unwrap());
/// As in `id=$(docker run ...)`.
static CAPTURED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)^\s*(?:export\s+|local\s+)?\w+="?(?:\$\(|`)(.*\srun\s.*)[)`]"?\s*$"#).unwrap());
static CALLER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\$\(id -u\)|\$\{?UID\}?)("?:"?(\$\(id -g\)|\$\{?GID\}?))?"#).unwrap());
static COMMAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`").unwrap());
static CONTINUATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\[ \t]*\n").unwrap());
static QUOTED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|'[^']*'|\\."#).unwrap());
static IMAGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([[:alnum:]._/:@-]|\$\{\{.*?\}\})+$").unwrap());
static FILLED: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!(r"{HOLE}(\d+){HOLE}")).unwrap());
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\w+)|\$\{(\w+)(?::?-([^}']*))?\}|^~").unwrap());

pub struct Line {
    /// Each by its long name.
    pub flags: Vec<docker_flags::Flag>,
    pub image: String,
    pub command: Vec<String>,
    /// Those in the command that come from outside the container.
    pub outer_variables: Vec<String>,
    /// Those that stand outside any quotes, so that the shell splits their values into words.
    split_variables: Vec<String>,
}

fn refusal(why: impl std::fmt::Display) -> Invalid {
    Invalid::new(format!("--from-docker: {why}"))
}

/// The words of one simple command, with each `$(command)` in them whole.
fn words_of(text: &str) -> Result<Vec<String>, Invalid> {
    let mut commands = Vec::new();
    let joined = CONTINUATION.replace_all(text, " ");
    let holed = COMMAND.replace_all(&joined, |found: &Captures| {
        commands.push(found[0].to_owned());
        format!("{HOLE}{}{HOLE}", commands.len() - 1)
    });
    let bare = QUOTED.replace_all(&holed, "_");
    let lines = bare.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if lines.clone().count() > 1
        || lines.clone().any(|line| line.trim_end_matches(';').contains(['&', '|', ';', '<', '>']))
    {
        return Err(refusal("this is more than one simple command")
            .help("give only the `docker run`, with no pipe or redirection"));
    }
    let words = shlex::split(holed.trim_end().trim_end_matches(';')).ok_or_else(|| refusal("a quote is not closed"))?;
    let refill =
        |found: &Captures| found[1].parse().ok().and_then(|at: usize| commands.get(at)).cloned().unwrap_or_default();
    Ok(words.iter().map(|word| FILLED.replace_all(word, refill).into_owned()).collect())
}

fn names_in(text: &str) -> Vec<String> {
    VARIABLE.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().to_owned())).collect()
}

/// The variables in `command` that the shell around `text` would have expanded.
fn outer_variables(text: &str, command: &[String]) -> Vec<String> {
    let expanded =
        QUOTED.replace_all(
            text,
            |found: &Captures| if found[0].starts_with('"') { found[0].replace("\\$", " ") } else { " ".into() },
        );
    let outer = names_in(&expanded);
    let mut names = names_in(&command.join(" "));
    names.retain(|name| {
        outer.contains(name)
            && !["PWD", "HOME", "PATH"].contains(&name.as_str())
            && !name.starts_with(|c: char| c.is_ascii_digit())
    });
    names
}

impl Line {
    pub fn read(text: &str) -> Result<Self, Invalid> {
        let text = text.replace("\r\n", "\n");
        let text = CAPTURED.replace(&text, "$1");
        let words = words_of(&text)?;
        let run = words
            .iter()
            .position(|word| word == "run")
            .filter(|at| words[..*at].iter().any(|word| word.ends_with("docker") || word.ends_with("podman")));
        let run = run.ok_or_else(|| refusal("this is not a `docker run` line"))?;
        let (mut flags, rest) = docker_flags::leading_flags(&words[run + 1..])?;
        if words[..run].iter().any(|word| word.ends_with("nvidia-docker")) {
            flags.push(("--runtime".into(), Some("nvidia".into())));
        }
        match rest {
            [] => Err(refusal("the line names no image")),
            [word, rest @ ..]
                if !IMAGE.is_match(&as_template(word)?)
                    || word.starts_with('$') && rest.first().is_some_and(|next| next.starts_with('-')) =>
            {
                Err(refusal(format!("`{word}` is neither a flag nor plainly the image"))
                    .help("write out what it stands for"))
            }
            [image, command @ ..] => Ok(Self {
                flags,
                image: image.clone(),
                command: command.to_vec(),
                outer_variables: outer_variables(&text, command),
                split_variables: names_in(&QUOTED.replace_all(&text, " ")),
            }),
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
        let is_split = |word: &str| {
            whole_variable(word).is_some_and(|name| self.split_variables.iter().any(|split| split == name))
        };
        let quote = |word: &&str| match word.contains(['$', '`']) {
            true if is_split(word) => (*word).to_owned(),
            true => format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")),

            false => quote_if_needed(word),
        };
        match words[..] {
            // These only keep a container alive for `docker exec`.
            [] | ["sleep", _] | ["tail", "-f", "/dev/null"] | ["cat"] => None,
            [shell] if is_shell(shell) => None,
            [shell, flags, script] if is_shell(shell) && flags.rfind('-') == Some(0) && flags.contains('c') => {
                Some(script.trim().into())
            }
            _ => Some(words.iter().map(quote).collect::<Vec<_>>().join(" ")),
        }
    }
}

/// The path below the current directory that `source` means, if it means one.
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
        let error = refusal(format!("a job file cannot run {}", command.as_str()));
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
