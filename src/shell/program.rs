//! A program for a shell: its inputs, and the scripts that work on them.

use std::time::Duration;

use super::{mark::Mark, scripts};
use crate::base::raw;

/// `text` as one word of a shell program. No shell can hold a NUL, so that is replaced.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''").replace('\0', "\u{fffd}"))
}

/// For a command that people read.
pub fn quote_if_needed(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=,@+".contains(c));
    if is_plain {
        return word.to_owned();
    }
    // A raw byte would not survive being copied from a screen.
    let spelled = |c: char| raw::byte_of(c).map_or(c.to_string(), |byte| format!(r#"'"$(printf '\{byte:o}')"'"#));
    quote(word).chars().map(spelled).collect()
}

#[derive(Default, Clone)]
pub struct Program {
    body: String,
}

/// How to end processes.
#[derive(Debug, Clone, Copy)]
pub struct Stopping {
    /// From TERM to KILL.
    pub grace: Duration,
    /// Whether Python should print its stacks as it ends.
    pub wants_stacks: bool,
}

impl From<Duration> for Stopping {
    fn from(grace: Duration) -> Self {
        Self { grace, wants_stacks: false }
    }
}

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the processes whose mark starts with `digits`, and says "gone" or "refused".
    pub fn stop(digits: impl ToString, Stopping { grace, wants_stacks }: Stopping) -> Self {
        let program =
            Self::new().set("mark", digits).set("grace", grace.as_millis() / 10).set("wants_stacks", wants_stacks);
        program.then(scripts::SET_MARK).then(scripts::MARKED).then(scripts::PYTHON_STACKS).then(scripts::STOP)
    }

    /// Makes the Python processes with `mark` print their stacks and end. `all` includes those that handle TERM.
    pub fn abort_python(mark: Mark, all: bool) -> Self {
        let program = Self::new().set("mark", mark).set("which", if all { "all" } else { "some" });
        program.then(scripts::MARKED).then(scripts::PYTHON_STACKS).then(r#"jr_abort_python "$jr_mark" "$jr_which""#)
    }

    /// Sets `$jr_NAME`. The prefix keeps the image's own variables as they are.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.body += &format!("jr_{name}={}\n", quote(&value.to_string()));
        self
    }

    /// Sets a list, which a script takes up with `eval "set -- $jr_NAME"`.
    pub fn list(self, name: &str, words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.set(name, words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" "))
    }

    pub fn and(mut self, rest: Self) -> Self {
        self.body += &rest.body;
        self
    }

    pub fn then(mut self, script: &str) -> Self {
        let code = script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
        self.body.extend(code.flat_map(|line| [line, "\n"]));
        self
    }

    /// One block, which the shell reads whole before it runs any of it. The rest of stdin is the script's.
    pub fn text(&self) -> String {
        format!("{{\n{}exit\n}}\n", self.body)
    }
}

/// The line that gives a keeper its deadline. It counts whole seconds, and must not end the job early.
pub fn deadline_line(from_now: Duration) -> String {
    (from_now.as_secs() + 1).to_string()
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Child, Command, Stdio},
    };

    use super::*;
    use crate::shell::scripts::KEEPER;

    fn keeper_with_deadlines(shell: &str, deadlines: &str) -> Child {
        let program = Program::new().set("series", 0).set("shares_pids", false).then(KEEPER);
        let mut keeper = Command::new(shell).arg("-s").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        keeper.stdin.as_mut().unwrap().write_all(program.text().as_bytes()).unwrap();
        std::io::Read::read_exact(keeper.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        keeper.stdin.as_mut().unwrap().write_all(deadlines.as_bytes()).unwrap();
        keeper
    }

    #[test]
    fn only_the_last_of_many_deadlines_that_come_together_ends_the_keeper() {
        for shell in ["/bin/sh", "bash"] {
            let mut extended = keeper_with_deadlines(shell, &format!("{}600\n", "1\n".repeat(20)));
            let mut shortened = keeper_with_deadlines(shell, "600\n2\n");
            let _open = shortened.stdin.take();
            shortened.wait().unwrap();
            assert_eq!(extended.try_wait().unwrap(), None, "{shell}");
            extended.wait().unwrap();
        }
    }
}
