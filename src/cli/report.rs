//! `jobrun report`.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::output::{print_error, print_line};
use crate::{
    base::{Invalid, files},
    report::{PageLog, RunPage, page},
    store::home::Home,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run's id, its beginning, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Where to write the page [default: report.html in the run's record]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn execute(arguments: &Arguments, home: &Home) -> Result<u8, Invalid> {
    let stored = home.find_stored(&arguments.run)?;
    let path = arguments.output.clone().unwrap_or(stored.record.directory.join("report.html"));
    let run = RunPage {
        result: &stored.result,
        is_running: stored.is_running,
        summary: &stored.record.summary(),
        log: PageLog::at(&stored.record.log()),
    };
    write_page(&path, page(&run)).map(|()| 0)
}

/// Also prints where it is.
pub fn write_page(path: &Path, page: io::Result<String>) -> Result<(), Invalid> {
    let written = page.and_then(|page| write_file(path, page.as_bytes(), is_page));
    written.map_err(|error| Invalid::new(format!("cannot make {}: {error}", path.display())))?;
    print_line(path.display());
    Ok(())
}

/// It replaces only a file whose first bytes `is_ours` knows. Any other is renamed, with a warning.
pub fn write_file(path: &Path, content: &[u8], is_ours: fn(&[u8]) -> bool) -> io::Result<()> {
    if let Some(renamed) = files::write(&std::path::absolute(path)?, content, 0o666, is_ours)? {
        print_error(format!("warning: {renamed}"));
    }
    Ok(())
}

/// The page of a run and that of `stats` both begin with this.
fn is_page(head: &[u8]) -> bool {
    let start = "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
        <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'";
    head.starts_with(start.as_bytes())
}
