//! Colours, bars and tables on a terminal.

use unicode_width::UnicodeWidthStr;

use crate::{base::text::plain, model::Status};

// A terminal's codes for the look of text.
pub const BOLD: u8 = 1;
pub const DIM: u8 = 2;
const RED: u8 = 31;
const GREEN: u8 = 32;
pub const YELLOW: u8 = 33;

/// What a terminal gets beyond plain text.
#[derive(Clone, Copy, Default)]
pub struct Paint {
    pub colour: bool,
    pub bars: bool,
}

impl Paint {
    pub fn with(self, code: u8, text: &str) -> String {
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
