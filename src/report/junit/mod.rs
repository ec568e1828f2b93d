//! Turns JUnit reports into tests, and counts them. A test counts once, however many entries its report has for it.

mod xml;

use std::collections::HashMap;

use indexmap::IndexMap;
use sha2::{Digest, Sha256};
use xml::{Entry, Suite};

use crate::{
    base::{raw, text::cut},
    model::{FailedTest, Tests},
};

const MAX_FAILURES: usize = 1000;
const MAX_NAME_CHARS: usize = 500;
const MAX_MESSAGE_CHARS: usize = 1000;

/// Tells a test from the others of its report. A masked or cut name could not do that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TestId([u8; 32]);

pub struct TestCase {
    pub id: TestId,
    name: String,
    verdict: CaseResult,
}

/// A message is that of the failure.
enum CaseResult {
    Passed,
    Flaky(String),
    Skipped,
    Failed(String),
}

impl TestCase {
    pub fn has_failed(&self) -> bool {
        matches!(self.verdict, CaseResult::Failed(_))
    }

    /// Makes a passed test flaky, if it has failed in an earlier try.
    pub fn follow(&mut self, earlier: Self) {
        if let (CaseResult::Passed | CaseResult::Flaky(_), CaseResult::Failed(message) | CaseResult::Flaky(message)) =
            (&self.verdict, earlier.verdict)
        {
            self.verdict = CaseResult::Flaky(message);
        }
    }
}

/// All tests of one report, or none if it is broken. Texts pass through `mask` before they are cut.
pub fn read_cases(xml: &[u8], mask: impl Fn(&str) -> String) -> Result<Vec<TestCase>, String> {
    let mut cases = Vec::new();
    let mut namesakes: HashMap<String, usize> = HashMap::new();
    // A secret that is not UTF-8 could not be found in the decoded text.
    let masked = str::from_utf8(xml).is_err().then(|| raw::from_text(&mask(&raw::to_text(xml))).into_owned());
    for suite in xml::suites(masked.as_deref().unwrap_or(xml))? {
        for tries in tries_of_each_test(&suite) {
            let Entry { name, file, .. } = tries[0];
            let key = format!("{}\0{file}\0{name}", suite.name);
            let number = namesakes.entry(key.clone()).or_default();
            *number += 1;
            let id = TestId(Sha256::digest(format!("{key}\0{number}")).into());
            cases.push(TestCase { id, name: cut(&mask(name), MAX_NAME_CHARS), verdict: verdict(&tries, &mask) });
        }
    }
    Ok(cases)
}

/// Entries of one name are the tries of one test, or else tests that share a name. The suite's own total tells which.
fn tries_of_each_test(suite: &Suite) -> Vec<Vec<&Entry>> {
    let mut by_name: IndexMap<(&str, &str), Vec<&Entry>> = IndexMap::new();
    for entry in &suite.entries {
        let same = by_name.entry((&entry.file, &entry.name)).or_default();
        // pytest writes a second entry if the teardown of a failed test fails too.
        let is_teardown = entry.failure.as_ref().is_some_and(|message| message.starts_with("failed on teardown"));
        if !is_teardown || same.last().is_none_or(|last| last.failure.is_none()) {
            same.push(entry);
        }
    }
    let entries: usize = by_name.values().map(Vec::len).sum();
    let mut tests = Vec::new();
    for same in by_name.into_values() {
        let are_tries = match suite.total {
            // pytest's total leaves out the reruns, but has the subtests.
            total if suite.name == "pytest" => total != Some(entries),
            Some(total) => total < entries,
            None => same.iter().any(|entry| entry.failure.is_some()),
        };
        if are_tries { tests.push(same) } else { tests.extend(same.into_iter().map(|entry| vec![entry])) }
    }
    tests
}

/// The last try decides.
fn verdict(tries: &[&Entry], mask: impl Fn(&str) -> String) -> CaseResult {
    let (last, earlier) = tries.split_last().expect("a test has an entry");
    let explain = |entry: &Entry, message: &str| match mask(message.trim()) {
        message if ["", "Failed"].contains(&message.as_str()) => {
            cut(mask(entry.output.trim()).lines().last().unwrap_or(&message), MAX_MESSAGE_CHARS)
        }
        message => cut(&message, MAX_MESSAGE_CHARS),
    };
    let first_failure = || {
        tries.iter().find_map(|entry| Some(explain(entry, entry.failure.as_ref().or(entry.flaky_failure.as_ref())?)))
    };
    if let Some(message) = &last.failure {
        CaseResult::Failed(explain(last, message))
    } else if last.is_skipped {
        CaseResult::Skipped
    } else if let Some(message) = first_failure() {
        CaseResult::Flaky(message)
    } else if earlier.iter().any(|entry| !entry.is_skipped) {
        // pytest-rerunfailures leaves an empty entry for a try that has failed.
        CaseResult::Flaky(String::new())
    } else {
        CaseResult::Passed
    }
}

pub fn count(cases: Vec<TestCase>) -> Tests {
    let mut tests = Tests::default();
    let mut passed = Vec::new();
    let list = |list: &mut Vec<FailedTest>, name, message| {
        if list.len() < MAX_FAILURES {
            list.push(FailedTest::new(name, message));
        }
    };
    for TestCase { name, verdict, .. } in cases {
        match verdict {
            CaseResult::Passed => passed.push(name),
            CaseResult::Flaky(message) => {
                passed.push(name.clone());
                list(&mut tests.flaky, name, message);
            }
            CaseResult::Skipped => tests.skipped += 1,
            CaseResult::Failed(message) => {
                tests.failed += 1;
                list(&mut tests.failures, name, message);
            }
        }
    }
    Tests { passed: passed.len() as u64, passed_names: passed.into(), ..tests }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_is_cut_or_is_something_else_adds_nothing() {
        let whole = "\u{feff}<?xml version='1.0'?>\r\n<testsuite><testcase name='a'/><testcase name='b&amp;'><failure>x &lt; y</failure></testcase></testsuite>";
        for end in whole.char_indices().map(|(at, _)| at) {
            assert!(read_cases(&whole.as_bytes()[..end], str::to_owned).is_err(), "{}", &whole[..end]);
        }
        assert!(read_cases(b"<html></html>", str::to_owned).is_err_and(|why| why.contains("<html>")));
        let tests = count(read_cases(whole.as_bytes(), str::to_owned).unwrap());
        assert_eq!(
            (tests.passed, tests.failed, &*tests.failures[0].name, &*tests.failures[0].message),
            (1, 1, "b&", "x < y")
        );
    }
}
