//! Reads JUnit reports. Only test cases count: tools disagree on what the totals above them mean.

use std::{borrow::Cow, collections::HashMap};

use quick_xml::{
    Reader,
    encoding::detect_encoding,
    events::{BytesStart, Event},
};

use crate::model::result::{FailedTest, Tests};

const MAX_FAILURES: usize = 1000;

#[derive(Default)]
struct Case {
    name: String,
    is_skipped: bool,
    /// The message of its first failure or error.
    failure: Option<String>,
    /// What it printed, which is all that ctest has to say.
    output: String,
}

fn attribute(element: &BytesStart, name: &str) -> String {
    let found = element.try_get_attribute(name).ok().flatten();
    found.map(|found| text(&found.value)).unwrap_or_default()
}

fn text(raw: &str) -> String {
    quick_xml::escape::unescape(raw).unwrap_or(raw.into()).into_owned()
}

impl Case {
    fn of(element: &BytesStart) -> Self {
        let name = attribute(element, "name");
        let class = attribute(element, "classname");
        let name = if class.is_empty() || class == name { name } else { format!("{class}.{name}") };
        let is_skipped = ["notrun", "disabled"].contains(&attribute(element, "status").as_str());
        Self { name, is_skipped, ..Self::default() }
    }

    /// `content` is the child's text as it was written.
    fn take(&mut self, child: &BytesStart, content: &str) {
        let content =
            content.trim().strip_prefix("<![CDATA[").map_or_else(|| text(content), |raw| raw.replace("]]>", ""));
        let message = attribute(child, "message");
        match child.local_name().as_ref() {
            "failure" | "error" => {
                // Go's tools give every failure the same message.
                let says_nothing = ["", "failed", "failure", "error"].contains(&message.to_lowercase().as_str());
                self.failure.get_or_insert(if says_nothing && !content.trim().is_empty() { content } else { message });
            }
            // ctest itself counts this as a failure.
            "skipped" if message.starts_with("Unable to find") => self.failure = Some(message),
            "skipped" => self.is_skipped = true,
            "system-out" => self.output = content,
            _ => {}
        }
    }
}

pub struct TestCase {
    name: String,
    verdict: Verdict,
}

#[derive(PartialEq)]
enum Verdict {
    Passed,
    Skipped,
    /// With its message.
    Failed(String),
}

/// All cases of one report, or none if it is broken. Texts pass through `mask` before they are cut.
pub fn read_cases(xml: &[u8], mask: impl Fn(&str) -> String) -> Result<Vec<TestCase>, String> {
    let cut = |text: &str, length: usize| text.chars().take(length).collect::<String>();
    let case = |Case { name, is_skipped, failure, output }| {
        let verdict = match failure.map(|message| mask(message.trim())) {
            Some(message) if ["", "Failed"].contains(&message.as_str()) => {
                Verdict::Failed(cut(mask(output.trim()).lines().last().unwrap_or(&message), 1000))
            }
            Some(message) => Verdict::Failed(cut(&message, 1000)),
            None if is_skipped => Verdict::Skipped,
            None => Verdict::Passed,
        };
        TestCase { name: cut(&mask(&name), 500), verdict }
    };
    Ok(cases(&decode(xml))?.into_iter().map(case).collect())
}

/// `replaced` are the cases of reports that a retry wrote anew, the oldest first. One counts if no later report has it.
pub fn count(mut cases: Vec<TestCase>, replaced: Vec<TestCase>) -> Tests {
    let mut tests = Tests::default();
    let mut has_passed: HashMap<String, bool> = HashMap::new();
    for TestCase { name, verdict } in cases.iter().filter(|_| !replaced.is_empty()) {
        *has_passed.entry(name.clone()).or_insert(true) &= *verdict == Verdict::Passed;
    }
    for case in replaced.into_iter().rev() {
        match (has_passed.get(&case.name), case.verdict) {
            (None, verdict) => {
                has_passed.insert(case.name.clone(), verdict == Verdict::Passed);
                cases.push(TestCase { name: case.name, verdict });
            }
            (Some(true), Verdict::Failed(message)) if tests.flaky.len() < MAX_FAILURES => {
                has_passed.insert(case.name.clone(), false);
                tests.flaky.push(FailedTest::new(case.name, message));
            }
            _ => {}
        }
    }
    let mut passed = Vec::new();
    for TestCase { name, verdict } in cases {
        match verdict {
            Verdict::Passed => passed.push(name),
            Verdict::Skipped => tests.skipped += 1,
            Verdict::Failed(message) => {
                tests.failed += 1;
                tests.failures.extend((tests.failures.len() < MAX_FAILURES).then(|| FailedTest::new(name, message)));
            }
        }
    }
    Tests { passed: passed.len() as u64, passed_names: passed.into(), ..tests }
}

/// As its byte order mark says, or else its declaration. A test's output may hold any bytes, so none is an error.
fn decode(xml: &[u8]) -> Cow<'_, str> {
    let declared = match Reader::from_reader(xml).read_event() {
        // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
        Ok(Event::Decl(declaration)) => declaration.encoder().map(|encoding| encoding.output_encoding()),
        _ => None,
    };
    match declared.or(detect_encoding(xml).map(|detected| detected.encoding())) {
        Some(encoding) => encoding.decode(xml).0,
        None => String::from_utf8_lossy(xml),
    }
}

fn cases(xml: &str) -> Result<Vec<Case>, String> {
    let mut reader = Reader::from_str(xml);
    let mut cases = Vec::new();
    let mut open = None::<Case>;
    let mut depth = None;
    reader.config_mut().expand_empty_elements = true;
    loop {
        match (reader.read_event().map_err(|error| error.to_string())?, &mut open) {
            (Event::Start(child), Some(case)) => {
                let span = reader.read_to_end(child.name()).map_err(|error| error.to_string())?;
                case.take(&child, xml.get(span.start as usize..span.end as usize).unwrap_or_default());
            }
            (Event::End(_), Some(_)) => cases.extend(open.take()),
            (Event::Start(element), None) => match (element.local_name().as_ref(), depth) {
                ("testcase", Some(_)) => open = Some(Case::of(&element)),
                ("testsuites" | "testsuite", _) | (_, Some(_)) => depth = Some(depth.unwrap_or(0) + 1),
                (other, None) => return Err(format!("it begins with <{other}>, not with a test suite")),
            },
            (Event::End(_), None) => depth = depth.map(|depth| depth - 1),
            (Event::Eof, _) if depth == Some(0) => return Ok(cases),
            (Event::Eof, _) => return Err(if depth.is_some() { "it is cut short" } else { "it holds no XML" }.into()),
            _ => {}
        }
    }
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
        let tests = count(read_cases(whole.as_bytes(), str::to_owned).unwrap(), Vec::new());
        assert_eq!(
            (tests.passed, tests.failed, &*tests.failures[0].name, &*tests.failures[0].message),
            (1, 1, "b&", "x < y")
        );
    }
}
