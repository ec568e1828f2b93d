//! Follows the reports while a job writes them anew, and decides which results belong to one test.
//!
//! A test is the same as an earlier one only if a retry has written it in that one's place. A name alone proves nothing,
//! since two items may run tests of one name.
//!
//! A file system's clock moves in steps, and two writes within one step may leave the same stamp. So an unchanged
//! stamp proves something only if the file was read at least one step after that stamp was first seen.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    time::Duration,
};

use tokio::time::Instant;

use crate::report::junit::{TestCase, TestId};

/// One content of a report.
pub struct Version {
    pub digest: Vec<u8>,
    pub cases: Vec<TestCase>,
}

/// A phase's name, and the item if it has a list.
pub type ScriptId = (String, Option<String>);

/// Why a script runs again.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Failure,
    /// What failed on such a card is not flaky.
    UnhealthyCard,
}

struct Retry {
    look_before: u64,
    cause: Cause,
}

struct Report {
    version: Version,
    /// The looks that first and last saw it.
    first_look: u64,
    last_look: u64,
}

#[derive(Default)]
pub struct Versions {
    /// How often the reports have been looked at.
    looks: u64,
    /// The last version at each path, even if the file is gone. A retry may be about to write it again.
    reports: BTreeMap<PathBuf, Report>,
    /// What was overwritten, and not by a retry.
    overwritten: Vec<Report>,
    /// Those that are under way.
    retries: HashMap<ScriptId, Retry>,
}

impl Versions {
    /// Takes in one look at the reports that are there. None stands for a report that has not changed.
    pub fn add_look(&mut self, found: Vec<(PathBuf, Option<Version>)>) {
        self.looks += 1;
        for (path, version) in found {
            let earlier = self.reports.remove(&path);
            let mut report = match (earlier, version) {
                (Some(earlier), Some(version)) if earlier.version.digest != version.digest => {
                    self.replace(earlier, version)
                }
                (Some(unchanged), _) => unchanged,
                (None, Some(version)) => self.new_report(version),
                (None, None) => continue,
            };
            report.last_look = self.looks;
            self.reports.insert(path, report);
        }
    }

    fn new_report(&self, version: Version) -> Report {
        Report { version, first_look: self.looks, last_look: self.looks }
    }

    fn replace(&mut self, earlier: Report, mut version: Version) -> Report {
        let retries = self.retries.values().filter(|retry| earlier.last_look >= retry.look_before);
        let causes = Vec::from_iter(retries.map(|retry| retry.cause));
        if causes.is_empty() {
            self.overwritten.push(earlier);
            return self.new_report(version);
        }
        let positions: HashMap<TestId, usize> = version.cases.iter().map(|case| case.id).zip(0..).collect();
        for case in earlier.version.cases {
            match positions.get(&case.id) {
                Some(_) if causes.contains(&Cause::UnhealthyCard) => {}
                Some(position) => version.cases[*position].follow(case),
                // The retry may have run only the failed tests.
                None => version.cases.push(case),
            }
        }
        Report { version, ..earlier }
    }

    /// Call it after a look.
    pub fn begin_retry(&mut self, script: ScriptId, cause: Cause) {
        self.retries.insert(script, Retry { look_before: self.looks, cause });
    }

    pub fn is_retrying(&self, script: &ScriptId) -> bool {
        self.retries.contains_key(script)
    }

    /// Call it after a look. A retry that has passed may have deleted its report, and written one with another name.
    pub fn end_retry(&mut self, script: &ScriptId, has_passed: bool) {
        let Some(Retry { look_before: before, cause }) = self.retries.remove(script) else { return };
        if !has_passed || !self.retries.is_empty() {
            return;
        }
        let mut deleted = Vec::new();
        let mut new: HashMap<TestId, Vec<&mut TestCase>> = HashMap::new();
        for report in self.reports.values_mut() {
            if report.first_look > before {
                report.version.cases.iter_mut().for_each(|case| new.entry(case.id).or_default().push(case));
            } else if (before..self.looks).contains(&report.last_look) {
                deleted.push(&mut report.version.cases);
            }
        }
        for cases in deleted {
            for earlier in std::mem::take(cases) {
                match new.get_mut(&earlier.id).map(Vec::as_mut_slice) {
                    Some([_]) if cause == Cause::UnhealthyCard => {}
                    Some([only]) => only.follow(earlier),
                    _ => cases.push(earlier),
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    /// The tests of a report that is gone count too, unless the job has moved them into a later report.
    pub fn into_cases(self) -> Vec<TestCase> {
        let mut reports = Vec::from_iter(self.reports.into_values().chain(self.overwritten));
        reports.sort_by_key(|report| std::cmp::Reverse(report.last_look));
        let mut cases: Vec<TestCase> = Vec::new();
        // By a test and whether it has failed: the latest report's first look, and the test's place in `cases`.
        let mut latest: HashMap<(TestId, bool), (u64, usize)> = HashMap::new();
        for report in reports {
            for case in report.version.cases {
                let here = (report.first_look, cases.len());
                let known = latest.entry((case.id, case.has_failed())).or_insert(here);
                if known.0 > report.last_look {
                    cases[known.1].follow(case);
                } else {
                    *known = here.max(*known);
                    cases.push(case);
                }
            }
        }
        cases
    }
}

/// The longest step of a clock whose times have fractions of a second.
pub const FINE_STEP: Duration = Duration::from_millis(25);
const COARSE_STEP: Duration = Duration::from_secs(2);

/// By the path at which the job sees the file.
#[derive(Default)]
pub struct Stamps(HashMap<String, Stamp>);

struct Stamp {
    text: String,
    /// From then on, a write changes the stamp.
    reliable_from: Instant,
    is_read: bool,
}

impl Stamps {
    /// Takes in the stamps that the files have now.
    pub fn update(&mut self, current: HashMap<String, String>) {
        self.0.retain(|path, stamp| current.get(path) == Some(&stamp.text));
        for (path, text) in current {
            let has_fraction = text.split_once('.').is_some_and(|(_, rest)| !rest.starts_with("000000"));
            let reliable_from = Instant::now() + if has_fraction { FINE_STEP } else { COARSE_STEP };
            self.0.entry(path).or_insert(Stamp { text, reliable_from, is_read: false });
        }
    }

    pub fn may_have_changed(&self, path: &str) -> bool {
        self.0.get(path).is_none_or(|stamp| !stamp.is_read)
    }

    pub fn note_read(&mut self, path: &str, began: Instant) {
        if let Some(stamp) = self.0.get_mut(path) {
            stamp.is_read = began >= stamp.reliable_from;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::junit::{count, read_cases};

    fn look(versions: &mut Versions, child: &str) {
        let xml = format!("<testsuite><testcase name='t'>{child}</testcase></testsuite>");
        let cases = read_cases(xml.as_bytes(), str::to_owned).unwrap();
        versions.add_look(vec![("r.xml".into(), Some(Version { digest: xml.into(), cases }))]);
    }

    #[test]
    fn a_failure_on_an_unhealthy_card_is_no_flake() {
        for (cause, flakes) in [(Cause::Failure, 1), (Cause::UnhealthyCard, 0)] {
            let mut versions = Versions::default();
            look(&mut versions, "<failure/>");
            versions.begin_retry(("test".into(), None), cause);
            look(&mut versions, "");
            let tests = count(versions.into_cases());
            assert_eq!((tests.passed, tests.failed, tests.flaky.len()), (1, 0, flakes));
        }
    }
}
