//! Turns events into a run's log, its result and its console output.

pub mod actions;
mod commands;
mod console;
pub mod junit;
mod layout;
mod log_file;
mod page;
mod printer;
mod recorder;
mod result_builder;
mod spool;
pub mod stats;
pub mod status_line;
mod summary;
mod text;
pub mod words;

pub use console::Console;
pub use layout::{padded, table, widest};
pub use page::{LogPiece, PageLog, RunPage, page};
pub use printer::{Audience, Printer, StderrPrinter};
pub use recorder::{Destinations, RecordSettings, Recorder};
pub use spool::{Spool, rescue_spools};
pub use summary::{headline, matrix_summary};
pub use text::{Style, Text};
