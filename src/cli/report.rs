//! `jobrun report`.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::print_line;
use crate::{
    base::{files, invalid::Invalid},
    report::page,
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
    let path = arguments.output.clone().unwrap_or(stored.record.folder.join("report.html"));
    write_page(&path, page(&stored)).map(|()| 0)
}

/// Also prints where it is.
pub fn write_page(path: &Path, page: io::Result<String>) -> Result<(), Invalid> {
    let written = page.and_then(|page| {
        let path = std::path::absolute(path)?;
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        files::write_atomically(&path, page.as_bytes())
    });
    written.map_err(|error| Invalid::new(format!("cannot make {}: {error}", path.display())))?;
    print_line(path.display());
    Ok(())
}
