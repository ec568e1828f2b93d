//! The log names the processes that jobrun ends when a job in a container takes cards or gives them back.

use crate::support::*;

#[test]
fn a_server_that_is_ended_for_a_lease_is_named() {
    let notes = regex::Regex::new(r"the job (.*), so jobrun ends what earlier phases left running: (.*)").unwrap();
    let ids = regex::Regex::new(r"process \d+ ").unwrap();
    for options in container_kinds() {
        let sandbox = Sandbox::new();
        let start = |seconds: u32| format!("'sleep {seconds} & until grep -qx sleep /proc/$!/comm; do :; done'");
        let job = format!(
            "container: {{image: test/full, options: '{options}'}}
phases: [{{run: {}}}, {{needs_devices: true, run: {}}}, {{run: 'true'}}]",
            start(601),
            start(602)
        );
        let ran = sandbox.run(&Rack::new(&sandbox).job("count: 1", &job));
        let notes = notes.captures_iter(&ran.passes().stdout);
        let notes = Vec::from_iter(notes.map(|note| format!("{}: {}", &note[1], ids.replace_all(&note[2], ""))));
        let expected: &[&str] = match options {
            "" => &["takes cards: (sleep 601)", "gives back its cards: (sleep 602)"],
            _ => &["gives back its cards: (sleep 601), (sleep 602)"],
        };
        assert_eq!(notes, expected, "{ran}");
    }
}
