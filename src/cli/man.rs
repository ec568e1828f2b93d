//! `jobrun man`.

use std::{fs, io, path::Path};

use super::report::write_file;
use crate::base::Invalid;

pub fn execute(command: clap::Command, directory: &Path) -> Result<u8, Invalid> {
    let written = write_pages(command, directory);
    written.map(|()| 0).map_err(|error| Invalid::new(format!("cannot write in {}: {error}", directory.display())))
}

fn write_pages(command: clap::Command, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let scratch = tempfile::tempdir_in(directory)?;
    clap_mangen::generate_to(command, scratch.path())?;
    for page in fs::read_dir(scratch.path())? {
        let page = page?;
        write_file(&directory.join(page.file_name()), &fs::read(page.path())?, is_generated)?;
    }
    Ok(())
}

/// A generated page defines a quote character before its title.
fn is_generated(head: &[u8]) -> bool {
    head.starts_with(b".ie ") && String::from_utf8_lossy(head).contains("\n.TH jobrun")
}
