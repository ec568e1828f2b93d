//! Reads the suites and entries of a JUnit report as they are written.

use std::borrow::Cow;

use quick_xml::{
    Reader,
    encoding::detect_encoding,
    events::{BytesStart, Event},
};

use crate::base::raw;

/// ctest writes these as the message of a skipped test, but counts such a test as failed.
const CTEST_FAILURES: [&str; 5] =
    ["Unable to find", "Required Files Missing", "Fixture dependency failed", "Missing Configuration", "Failed to "];

pub struct Suite {
    pub name: String,
    /// How many tests it says that it has.
    pub total: Option<usize>,
    /// Without those of the suites inside it.
    pub entries: Vec<Entry>,
}

/// One `<testcase>`.
#[derive(Default)]
pub struct Entry {
    pub name: String,
    pub file: String,
    pub is_skipped: bool,
    /// The message of its first failure or error.
    pub failure: Option<String>,
    /// The message of a failed try that the tool has repeated, as Surefire writes it.
    pub flaky_failure: Option<String>,
    /// What it printed, which is all that ctest has to say.
    pub output: String,
}

fn attribute(element: &BytesStart, name: &str) -> String {
    let found = element.try_get_attribute(name).ok().flatten();
    found.map(|found| text(&found.value)).unwrap_or_default()
}

fn text(raw: &str) -> String {
    quick_xml::escape::unescape(raw).unwrap_or(raw.into()).into_owned()
}

impl Entry {
    fn of(element: &BytesStart) -> Self {
        let name = attribute(element, "name");
        let class = attribute(element, "classname");
        let name = if class.is_empty() || class == name { name } else { format!("{class}.{name}") };
        let is_skipped = ["notrun", "disabled"].contains(&attribute(element, "status").as_str());
        Self { name, file: attribute(element, "file"), is_skipped, ..Self::default() }
    }

    /// `content` is the child's text as it was written.
    fn take(&mut self, child: &BytesStart, content: &str) {
        let content =
            content.trim().strip_prefix("<![CDATA[").map_or_else(|| text(content), |raw| raw.replace("]]>", ""));
        let message = attribute(child, "message");
        match child.local_name().as_ref() {
            "failure" | "error" | "rerunFailure" | "rerunError" => {
                // Go's tools give every failure the same message.
                let says_nothing = ["", "failed", "failure", "error"].contains(&message.to_lowercase().as_str());
                self.failure.get_or_insert(if says_nothing && !content.trim().is_empty() { content } else { message });
            }
            "flakyFailure" | "flakyError" => {
                self.flaky_failure.get_or_insert(if message.is_empty() { attribute(child, "type") } else { message });
            }
            // Only ctest and gtest say so in an attribute too.
            "skipped" if self.is_skipped && CTEST_FAILURES.iter().any(|start| message.starts_with(start)) => {
                self.failure = Some(message);
            }
            "skipped" => self.is_skipped = true,
            "system-out" => self.output = content,
            _ => {}
        }
    }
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
        None => raw::to_text(xml).into(),
    }
}

/// In the order in which they end.
pub fn suites(xml: &[u8]) -> Result<Vec<Suite>, String> {
    let xml = decode(xml);
    let mut reader = Reader::from_str(&xml);
    reader.config_mut().expand_empty_elements = true;
    let mut suites = Vec::new();
    // Every element around an entry is taken for a suite.
    let mut open_suites: Vec<Suite> = Vec::new();
    let mut open_entry = None::<Entry>;
    let mut has_begun = false;
    loop {
        match (reader.read_event().map_err(|error| error.to_string())?, &mut open_entry) {
            (Event::Start(child), Some(entry)) => {
                let span = reader.read_to_end(child.name()).map_err(|error| error.to_string())?;
                entry.take(&child, xml.get(span.start as usize..span.end as usize).unwrap_or_default());
            }
            (Event::End(_), Some(_)) => {
                open_suites.last_mut().expect("an entry is in a suite").entries.extend(open_entry.take());
            }
            (Event::Start(element), None) => match (element.local_name().as_ref(), open_suites.is_empty()) {
                ("testcase", false) => open_entry = Some(Entry::of(&element)),
                ("testsuites" | "testsuite", _) | (_, false) => {
                    let total = attribute(&element, "tests").parse().ok();
                    open_suites.push(Suite { name: attribute(&element, "name"), total, entries: Vec::new() });
                    has_begun = true;
                }
                (other, true) => return Err(format!("it begins with <{other}>, not with a test suite")),
            },
            (Event::End(_), None) => suites.extend(open_suites.pop().filter(|suite| !suite.entries.is_empty())),
            (Event::Eof, _) if !has_begun => return Err("it holds no XML".into()),
            (Event::Eof, _) if open_suites.is_empty() => return Ok(suites),
            (Event::Eof, _) => return Err("it is cut short".into()),
            _ => {}
        }
    }
}
