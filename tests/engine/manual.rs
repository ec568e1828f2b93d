//! The README's transcript. `tests/cli` checks the manual's other examples, `workflow.rs` its workflow, and
//! the test cluster runs on its role.

use regex::Regex;

use crate::support::*;

#[test]
fn the_readmes_transcript_is_what_jobrun_prints() {
    let sandbox = Sandbox::new();
    let (_, transcript) = blocks("console").pop().unwrap();
    let (command, shown) = transcript.split_once('\n').unwrap();
    sandbox.env("NO_COLOR", 1).config("rewrite: {'busybox:stable': test/busybox}");
    let printed =
        OnTerminal::start(&sandbox, command.strip_prefix("$ jobrun ").unwrap()).finish().passes().stdout.clone();
    let particular =
        Regex::new(r"\r\x1b\[K.*?\x1b\[\?7h\r|\b[0-9a-f]{12}\b|[\d.]+s\b|█|\S*/\S*|\S*busybox\S*|Docker \S+").unwrap();
    let words = |text: &str| particular.replace_all(text, "").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words(&printed), words(shown));
}
