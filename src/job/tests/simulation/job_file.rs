//! The job file of a simulated project, and what its scripts do.

use std::collections::HashMap;

use super::case::{Behaviour, Code, CodeFrom, JobShape, Luck, NAMES, Packing, StrictnessFrom, Trouble};
use crate::runner::fake::Files;

impl JobShape {
    pub fn text(&self) -> String {
        let mut text = String::from("repo: o/r\n");
        text += match self.code_from {
            CodeFrom::Commit => "sources: {code: {file: 'commits/${{ sha }}', into: code}}\n",
            CodeFrom::File => "sources: {code: {file: work/code}}\n",
            CodeFrom::Checkout => "sources: {code: {path: work}}\n",
            CodeFrom::Mount => "",
        };
        text += match self.strictness_from {
            StrictnessFrom::EnvFile => "container: {image: image, options: --env-file variables}\n",
            _ => "container: image\n",
        };
        text += match self.strictness_from {
            StrictnessFrom::Parameter => "params: {strict: {env: STRICT}}\n",
            StrictnessFrom::ChangedFiles => "env: {STRICT: '${{ changed[0] }}'}\n",
            StrictnessFrom::Secret => "secrets: [STRICT]\n",
            StrictnessFrom::EarlierOutput => "env: {STRICT: '${{ phases.list.outputs.strict }}'}\n",
            _ => "",
        };
        text += match self.packing {
            Packing::OneForEachCard | Packing::MixedSizes => "devices: {kind: gpu, count: 2}\n",
            Packing::OneByOne | Packing::SideBySide => "",
        };
        if self.has_export {
            let name = if self.names_commits() { "${{ sha }}" } else { "latest" };
            text += &format!("exports: {{build: {{paths: dist, to: 'builds/{name}'}}}}\n");
        }
        text += "phases:\n  - {name: list, env: {PHASE: list}, run: improvise}\n";
        for name in self.has_first_list.then_some("first").into_iter().chain(["test"]) {
            text += &self.list(name);
        }
        if let Some(when) = self.later_check {
            text += &format!("  - {{name: check, when: {when}, env: {{PHASE: check}}, run: improvise}}\n");
        }
        text
    }

    fn list(&self, name: &str) -> String {
        let packing = match self.packing {
            Packing::OneByOne => "max_parallel: 1",
            Packing::SideBySide => "max_parallel: 3",
            Packing::OneForEachCard => "per_device: 1",
            Packing::MixedSizes => "item_devices: ${{ 2 if '[' in item else 1 }}",
        };
        let quarantine = if self.has_quarantine { "${{ history.flaky }}" } else { "[]" };
        let attempts = self.attempts;
        let max_failures = self.max_failures.map_or("${{ none }}".into(), |count| count.to_string());
        format!(
            "  - name: {name}
    each: ${{{{ phases.list.outputs.tests | split(',') }}}}
    {packing}
    quarantine: {quarantine}
    max_failures: {max_failures}
    retry: {{attempts: {attempts}}}
    env: {{PHASE: {name}}}
    run: improvise {name}\n"
        )
    }

    pub fn names_commits(&self) -> bool {
        matches!(self.code_from, CodeFrom::Commit | CodeFrom::Checkout)
    }

    pub fn items_write_files(&self) -> bool {
        self.has_export || self.later_check.is_some()
    }
}

/// In the list `first`, each item has the behaviour of the next one's test, if that is to be flaky. The others pass.
pub fn behaviour(code: &Code, phase: &str, index: usize) -> Behaviour {
    match phase {
        "first" if code.get(index + 1) == Some(&Behaviour::Flaky) => Behaviour::Flaky,
        "first" => Behaviour::Passes,
        _ => code[index],
    }
}

/// What an item builds. It tells one version of the test from another.
pub fn built_file(code: &Code, index: usize) -> (String, String) {
    (format!("dist/{index}"), format!("{:?}", code[index]))
}

/// What the scripts of one run can see, beside their variables and their workspace.
pub struct Scripts {
    pub job: JobShape,
    pub mounted_code: Code,
    pub is_strict: bool,
    pub luck: Luck,
    /// Whether this machine finds the tests in the opposite order.
    pub lists_backwards: bool,
}

impl Scripts {
    /// Commands for the fake shell.
    pub fn commands(&self, variables: &HashMap<String, String>, files: &Files) -> String {
        let code = files.get("code").map_or(self.mounted_code.clone(), |json| serde_json::from_str(json).unwrap());
        match variables["PHASE"].as_str() {
            "list" => self.list(&code),
            "check" => format!("exit {}", u8::from(files.values().any(|word| word == "BuildsBadFile"))),
            phase => {
                let index = NAMES.iter().position(|name| *name == variables["JOBRUN_ITEM"]).unwrap();
                format!("{}; {}", self.trouble(index, variables), self.test(&code, phase, index, variables, files))
            }
        }
    }

    fn list(&self, code: &Code) -> String {
        let strict = self.is_strict;
        let handed_on = match self.job.strictness_from {
            StrictnessFrom::EarlierOutput => format!("output strict={strict}"),
            StrictnessFrom::EarlierVariable => format!("export STRICT={strict}"),
            _ => "sleep 0".into(),
        };
        let mut names = NAMES[..code.len()].to_vec();
        if self.lists_backwards {
            names.reverse();
        }
        format!("output tests={}; {handed_on}", names.join(","))
    }

    fn trouble(&self, index: usize, variables: &HashMap<String, String>) -> &'static str {
        let mut cards = variables["JOBRUN_DEVICES"].split_terminator(',');
        match self.luck.trouble.filter(|_| variables["RUNNER"] == "one") {
            Some(Trouble::SilentlyBadCard(bad)) if cards.any(|card| card == bad.to_string()) => "sleep 1; exit 9",
            Some(Trouble::CardBreaksUnder(item))
                if item == index && variables["TRY"] == "1" && cards.next().is_some() =>
            {
                "break-cards; exit 9"
            }
            Some(Trouble::MachineIsLostUnder(item)) if item == index => "sleep 12; lose-runner",
            _ => "sleep 1",
        }
    }

    fn test(
        &self,
        code: &Code,
        phase: &str,
        index: usize,
        variables: &HashMap<String, String>,
        files: &Files,
    ) -> String {
        let behaviour = behaviour(code, phase, index);
        let mut commands = vec![format!("sleep {}", if index == 0 { 10 } else { index })];
        let fails = match behaviour {
            Behaviour::Passes | Behaviour::BuildsBadFile | Behaviour::BreaksNext => false,
            Behaviour::Fails => true,
            Behaviour::Flaky => variables["TRY"].parse::<u32>().unwrap() <= self.luck.flaky_tries[index],
            Behaviour::FailsIfStrict => {
                variables.get("STRICT").is_some_and(|value| value == "true" || value == "a-strict-secret")
            }
            Behaviour::NeedsFirst => index > 0 && !files.contains_key("first-has-ended"),
        };
        if phase == "test" {
            if self.job.items_write_files() {
                let (name, word) = built_file(code, index);
                commands.push(format!("write {name} {word}"));
            }
            if index == 0 && code.contains(&Behaviour::NeedsFirst) {
                commands.push("write first-has-ended yes".into());
            }
            if behaviour == Behaviour::BreaksNext && self.job.packing == Packing::OneByOne {
                commands.push(format!("write breaks-{} yes", index + 1));
            }
        }
        let fails = fails || files.contains_key(&format!("breaks-{index}"));
        commands.push(format!("exit {}", if fails { 3 } else { 0 }));
        commands.join("; ")
    }
}
