//! Events as lines of text. A phase's output passes through byte for byte.

use std::{
    borrow::Cow,
    collections::HashMap,
    fmt::Debug,
    time::{Duration, Instant},
};

use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

use super::{
    layout::{BOLD, DIM, Paint, YELLOW},
    summary,
    words::{self, Message},
};
use crate::{
    base::{Secrets, show_duration, show_size, text::plain},
    model::Event,
};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    Terminal,
    /// jobrun's own lines have the time of day.
    Stamped,
}

impl Style {
    fn stamp(self, time: Timestamp) -> String {
        match self {
            Self::Terminal => String::new(),
            Self::Stamped => ZonedDateTime::new(time, TimeZone::system()).strftime("[%H:%M:%S] ").to_string(),
        }
    }
}

pub struct Text {
    style: Style,
    paint: Paint,
    secrets: Secrets,
    /// Whether the last output left its line open.
    mid_line: bool,
    progress_shown: HashMap<String, Instant>,
}

impl Text {
    pub fn new(style: Style, secrets: Secrets) -> Self {
        Self { style, secrets, paint: Paint::default(), mid_line: false, progress_shown: HashMap::new() }
    }

    pub fn painted(self, paint: Paint) -> Self {
        Self { paint, ..self }
    }

    pub fn render<'a>(&mut self, event: &'a Event, time: Timestamp) -> Cow<'a, [u8]> {
        if let Event::Output(bytes) = event {
            self.mid_line = bytes.last().map_or(self.mid_line, |&last| last != b'\n');
            return bytes[..].into();
        }
        let Some(lines) = self.own_lines(event, time) else { return Cow::default() };
        let line_break = if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
        format!("{line_break}{lines}").into_bytes().into()
    }

    fn own_lines(&mut self, event: &Event, time: Timestamp) -> Option<String> {
        let (lead, text) = match event {
            Event::Finished { result, summary, log } => return Some(summary::text(result, summary, log, self.paint)),
            Event::Progress { what, done, total } if self.is_due(what) => {
                let of = total.map(|total| format!(" of {}", show_size(total))).unwrap_or_default();
                ("jobrun:".into(), format!("{what}: {}{of}", show_size(*done)))
            }
            Event::PhaseStarted { name } => (self.paint.with(BOLD, "==>"), name.clone()),
            Event::PhaseEnded { name, status, took } => {
                (self.paint.by_status(*status, "<=="), format!("{name}: {status} in {}", show_duration(*took)))
            }
            _ => match words::message(event)? {
                Message::Note(text) => (self.paint.with(DIM, "jobrun:"), self.secrets.mask(&text)),
                Message::Warning(text) => (self.paint.with(YELLOW, "jobrun: warning:"), self.secrets.mask(&text)),
            },
        };
        Some(format!("{}{lead} {}\n", self.style.stamp(time), plain(&text)))
    }

    fn is_due(&mut self, what: &str) -> bool {
        let shown = self.progress_shown.entry(what.to_owned()).or_insert_with(Instant::now);
        let due = shown.elapsed() >= PROGRESS_EVERY;
        if due {
            *shown = Instant::now();
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::layout::table;

    #[test]
    fn columns_line_up_under_wide_characters() {
        let rows = [vec!["编译".into(), "1".into()], vec!["build".into(), "2".into()]];
        assert_eq!(table(&["job", "n"], rows), ["job    n", "编译   1", "build  2"]);
    }

    #[test]
    fn our_lines_start_on_a_fresh_line_and_stay_on_it() {
        let mut text = Text::new(Style::Terminal, Secrets::default());
        let events = [Event::Output("50%".into()), Event::Note("title\n::error::x \x1b[2J ##[group]".into())];
        let shown: Vec<u8> =
            events.iter().flat_map(|event| text.render(event, Timestamp::now()).into_owned()).collect();
        assert_eq!(String::from_utf8(shown).unwrap(), "50%\njobrun: title\\n::error::x \\u{1b}[2J ## [group]\n");
    }
}
