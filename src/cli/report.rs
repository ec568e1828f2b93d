//! `jobrun report`.

use std::path::PathBuf;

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
    let written = page(&stored).and_then(|page| {
        let path = std::path::absolute(&path)?;
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        files::write_atomically(&path, page.as_bytes())
    });
    written.map_err(|error| Invalid::new(format!("cannot make {}: {error}", path.display())))?;
    print_line(path.display());
    Ok(0)
}
