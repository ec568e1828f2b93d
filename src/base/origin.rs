//! Where a job's file is: on disk, or compiled into the binary.

use std::{
    fmt::{self, Debug},
    fs::File,
    io::Read,
    path::{Component, Path, PathBuf},
};

use include_dir::{Dir, DirEntry, include_dir};

use super::{invalid::Invalid, units::show_size};

pub const MAX_BYTES: u64 = 1 << 20;

static BUNDLE: [(&str, Dir); 2] =
    [("jobs", include_dir!("$CARGO_MANIFEST_DIR/jobs")), ("images", include_dir!("$CARGO_MANIFEST_DIR/images"))];

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Disk(PathBuf),
    /// A path from the top of jobrun's own source tree.
    Bundled(PathBuf),
}

impl Origin {
    /// The file that `relative` means when this file names it.
    pub fn beside(&self, relative: &str) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(path.parent().unwrap_or(path).join(relative)),
            Self::Bundled(_) if Path::new(relative).is_absolute() => Self::Disk(relative.into()),
            Self::Bundled(path) => {
                let mut joined = path.parent().unwrap_or(path).to_owned();
                for component in Path::new(relative).components() {
                    match component {
                        Component::ParentDir => drop(joined.pop()),
                        Component::Normal(name) => joined.push(name),
                        _ => {}
                    }
                }
                Self::Bundled(joined)
            }
        }
    }

    pub fn path(&self) -> &Path {
        let (Self::Disk(path) | Self::Bundled(path)) = self;
        path
    }

    /// Reads a file that a person wrote: a job file, a script, a config or a list.
    pub fn read(&self) -> Result<String, Invalid> {
        self.read_up_to(MAX_BYTES)
    }

    pub fn read_up_to(&self, max_bytes: u64) -> Result<String, Invalid> {
        match self {
            Self::Disk(path) => read_text(self, File::open(path).map_err(|error| unreadable(self, error))?, max_bytes),
            Self::Bundled(path) => {
                let file = bundled(path).and_then(DirEntry::as_file).ok_or_else(|| unreadable(self, "no such file"))?;
                read_text(self, file.contents(), max_bytes)
            }
        }
    }

    /// The path of this folder on disk. A bundled one is first written out below `scratch`.
    pub fn on_disk(&self, scratch: &Path) -> std::io::Result<PathBuf> {
        let Self::Bundled(path) = self else { return Ok(self.path().to_owned()) };
        for (top, dir) in BUNDLE.iter().filter(|(top, _)| path.starts_with(top)) {
            std::fs::create_dir_all(scratch.join(top))?;
            dir.extract(scratch.join(top))?;
        }
        Ok(scratch.join(path))
    }

    /// The files at the top of the bundled `jobs` folder.
    pub fn bundled_jobs() -> impl Iterator<Item = Self> {
        let (top, jobs) = &BUNDLE[0];
        jobs.files().map(move |file| Self::Bundled(Path::new(top).join(file.path())))
    }
}

/// Text as people save it, without a byte order mark or CRLF. Errors call it `name`.
pub fn read_text(name: impl fmt::Display, reader: impl Read, max_bytes: u64) -> Result<String, Invalid> {
    let mut bytes = Vec::new();
    reader.take(max_bytes + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&name, error))?;
    if bytes.len() as u64 > max_bytes {
        return Err(Invalid::new(format!("{name} is larger than the limit of {}", show_size(max_bytes))));
    }
    let text = String::from_utf8(bytes).map_err(|error| unreadable(&name, error).help("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn unreadable(name: impl fmt::Display, why: impl fmt::Display) -> Invalid {
    Invalid::new(format!("cannot read {name}: {why}"))
}

fn bundled(path: &Path) -> Option<&'static DirEntry<'static>> {
    BUNDLE.iter().find_map(|(top, dir)| dir.get_entry(path.strip_prefix(top).ok()?))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => write!(f, "{}", path.display()),
            Self::Bundled(path) => write!(f, "bundled {}", path.display()),
        }
    }
}
