//! Events as lines of text. A phase's output passes through byte for byte.

use std::{
    borrow::Cow,
    collections::HashMap,
    fmt::Debug,
    time::{Duration, Instant},
};

use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use unicode_width::UnicodeWidthStr;

use super::{
    summary,
    words::{self, Message},
};
use crate::{
    base::{
        mask::Secrets,
        text::plain,
        units::{show_duration, show_size},
    },
    model::{event::Event, outcome::Status},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

// A terminal's codes for the look of text.
const BOLD: u8 = 1;
const DIM: u8 = 2;
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;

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

/// What a terminal gets beyond plain text.
#[derive(Clone, Copy, Default)]
pub struct Paint {
    pub colour: bool,
    pub bars: bool,
}

impl Paint {
    fn with(self, code: u8, text: &str) -> String {
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn by_status(self, status: Status, text: &str) -> String {
        match status {
            Status::Passed => self.with(GREEN, text),
            Status::Skipped => self.with(DIM, text),
            Status::Failed | Status::TimedOut => self.with(RED, text),
            Status::Fault | Status::Cancelled => self.with(YELLOW, text),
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

/// Fills a share of `width` columns.
pub fn bar(share: f64, width: usize) -> String {
    "█".repeat((share.clamp(0.0, 1.0) * width as f64).ceil() as usize)
}

/// Lines with the cells in columns.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let header: Vec<String> = header.iter().map(|name| (*name).to_owned()).collect();
    let rows: Vec<Vec<String>> =
        [header].into_iter().chain(rows).map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    let widths: Vec<usize> = (0..rows[0].len()).map(|column| widest(rows.iter().map(|row| &row[column]))).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| padded(cell, width + 2)).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// In a terminal's columns, of which a Chinese character takes two.
pub fn widest<'a>(cells: impl Iterator<Item = &'a String>) -> usize {
    cells.map(|cell| cell.width()).max().unwrap_or_default()
}

pub fn padded(cell: &str, width: usize) -> String {
    format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width())))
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
