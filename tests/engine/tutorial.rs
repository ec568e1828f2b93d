//! Types every command of the tutorial into a shell, and compares the screen with the page.

use regex::Regex;

use crate::support::*;

/// Part of both the outer shell's prompt and that of jobrun's shell.
const PROMPT: &str = "$ ";

/// Each command, with the lines that the page shows after it.
fn steps() -> Vec<(String, Vec<String>)> {
    let mut steps: Vec<(String, Vec<String>)> = Vec::new();
    for (_, block) in blocks("console").into_iter().filter(|(page, _)| page.ends_with("tutorial.md")) {
        for line in block.lines() {
            match line.strip_prefix(PROMPT) {
                Some(command) => steps.push((command.into(), Vec::new())),
                None => steps.last_mut().unwrap().1.push(line.into()),
            }
        }
    }
    steps
}

/// Without the line of live progress, which jobrun erases again.
fn visible(output: &str) -> String {
    let erased = Regex::new(r"(?m)^.*\r\x1b\[K|\x1b\[[0-9;?]*[a-zA-Z]|\r").unwrap();
    erased.replace_all(output, "").into()
}

/// Hides what differs from run to run: ids, times and the home directory.
fn generalized(text: &str) -> String {
    let particular = Regex::new(r"\b[0-9a-f]{12}\b|\b[\d.]+s\b|/[\w./-]*/jobrun-tutorial").unwrap();
    particular.replace_all(text, "*").into()
}

fn pattern_of(shown: &[String]) -> Regex {
    let line_pattern = |line: &String| match line.as_str() {
        "..." => r"(?:.*\n)*".into(),
        line => regex::escape(&generalized(line)) + "\n",
    };
    Regex::new(&format!("^{}$", shown.iter().map(line_pattern).collect::<String>())).unwrap()
}

#[test]
fn every_command_shows_what_the_page_shows() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("mkdir bin; ln -s {} bin/jobrun", binary()));
    sandbox.env("NO_COLOR", 1).env("PS1", PROMPT);
    let mut shell = sandbox.program("dash".as_ref(), "-i");
    shell.current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut terminal = OnTerminal::with_command(&sandbox, &shell);
    terminal.wait_for(PROMPT);

    let steps = steps();
    assert!(steps.len() > 15, "{steps:?}");
    for (command, shown) in steps {
        let before = terminal.started.output().len();
        terminal.types(&format!("{command}\n"));
        let screen = || visible(&terminal.started.output()[before..]);
        eventually(&command, || screen().contains('\n') && screen().ends_with(PROMPT));
        let screen = screen();
        // The first line is the command itself, and the last is the next prompt.
        let output = &screen[screen.find('\n').unwrap() + 1..=screen.rfind('\n').unwrap()];
        assert!(pattern_of(&shown).is_match(&generalized(output)), "{screen}\nThe page has:\n{}", shown.join("\n"));
    }
    assert!(!sandbox.path("jobrun-tutorial").exists());
}
