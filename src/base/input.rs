//! The files that people write, and the error for a mistake in them or in the flags.

use std::{
    fmt::{self, Debug},
    fs::File,
    io::Read,
    ops::Range,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use include_dir::{Dir, DirEntry, include_dir};

use super::{from_text::show_size, raw};

pub const MAX_BYTES: u64 = 1 << 20;
const SAVE_AS_UTF8: &str = "save it as UTF-8";

static BUNDLE: [(&str, Dir); 2] =
    [("jobs", include_dir!("$CARGO_MANIFEST_DIR/jobs")), ("images", include_dir!("$CARGO_MANIFEST_DIR/images"))];

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Disk(#[serde(with = "super::raw::path")] PathBuf),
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

    /// Reads a file that must be UTF-8, as YAML must.
    pub fn read(&self) -> Result<String, Invalid> {
        let text = self.read_up_to(MAX_BYTES)?;
        match text.lines().position(|line| !raw::is_utf8(line)) {
            Some(index) => Err(unreadable(self, format!("line {} is not UTF-8", index + 1)).help(SAVE_AS_UTF8)),
            None => Ok(text),
        }
    }

    /// Reads a file in any encoding, such as a script or a list.
    pub fn read_up_to(&self, max_bytes: u64) -> Result<String, Invalid> {
        match self {
            Self::Disk(path) => read_text(self, File::open(path).map_err(|error| unreadable(self, error))?, max_bytes),
            Self::Bundled(path) => {
                let file = bundled(path).and_then(DirEntry::as_file).ok_or_else(|| unreadable(self, "no such file"))?;
                read_text(self, file.contents(), max_bytes)
            }
        }
    }

    /// The path of this directory on disk. A bundled one is first written out below `scratch`.
    pub fn on_disk(&self, scratch: &Path) -> std::io::Result<PathBuf> {
        let Self::Bundled(path) = self else { return Ok(self.path().to_owned()) };
        for (top, dir) in BUNDLE.iter().filter(|(top, _)| path.starts_with(top)) {
            std::fs::create_dir_all(scratch.join(top))?;
            dir.extract(scratch.join(top))?;
        }
        Ok(scratch.join(path))
    }

    /// The files at the top of the bundled `jobs` directory.
    pub fn bundled_jobs() -> impl Iterator<Item = Self> {
        let (top, jobs) = &BUNDLE[0];
        jobs.files().map(move |file| Self::Bundled(Path::new(top).join(file.path())))
    }
}

/// Text as people save it, without a byte order mark or CRLF. Errors call it `name`.
pub fn read_text(name: impl fmt::Display, reader: impl Read, max_bytes: u64) -> Result<String, Invalid> {
    let mut content = Vec::new();
    reader.take(max_bytes + 1).read_to_end(&mut content).map_err(|error| unreadable(&name, error))?;
    if content.len() as u64 > max_bytes {
        return Err(Invalid::new(format!("{name} is larger than the limit of {}", show_size(max_bytes))));
    }
    // Not even its line breaks could be found.
    if matches!(content[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err(unreadable(&name, "it is UTF-16").help(SAVE_AS_UTF8));
    }
    Ok(raw::to_text(&content).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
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

/// A job file or config as it was read.
#[derive(Debug)]
pub struct Document {
    pub origin: Origin,
    pub text: String,
}

#[derive(Clone)]
pub struct Span {
    pub document: Arc<Document>,
    pub bytes: Range<usize>,
}

impl Span {
    pub fn error(&self, message: impl Into<String>) -> Invalid {
        Invalid { span: Some(self.clone()), ..Invalid::new(message) }
    }

    /// The first place within this one that reads `text`, or else all of it.
    pub fn narrowed_to(&self, text: &str) -> Span {
        let found = self.document.text.get(self.bytes.clone()).and_then(|whole| whole.find(text));
        let bytes = found.map(|at| self.bytes.start + at).map_or(self.bytes.clone(), |at| at..at + text.len());
        Span { document: self.document.clone(), bytes }
    }

    pub fn line(&self) -> usize {
        self.document.text.bytes().take(self.bytes.start).filter(|&byte| byte == b'\n').count() + 1
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.document.origin, self.line())
    }
}

/// A flag, job file or config that cannot be used.
#[derive(Debug, Clone)]
pub struct Invalid {
    pub message: String,
    span: Option<Span>,
    help: Option<String>,
}

/// The one of `known` that `wrong` may be a slip for.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &'a str| (strsim::osa_distance(&wrong.to_lowercase(), &name.to_lowercase()), name);
    known
        .into_iter()
        .map(distance)
        .min()
        .filter(|(distance, _)| *distance <= (wrong.len() / 3).max(1))
        .map(|(_, name)| name)
}

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, help: None }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Points at `span`, unless the error has a place already.
    pub fn or_at(mut self, span: &Span) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }

    /// Advises the nearest of `known`, or lists them when none is near.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        match nearest(wrong, known.iter().copied()) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.help(format!("expected one of: {}", known.join(", "))),
        }
    }

    /// The error with the lines that it points at, for a person to read. `clean` is given each
    /// part that may hold text from outside.
    pub fn render(&self, clean: impl Fn(&str) -> String) -> String {
        let mut group = annotate_snippets::Group::with_title(Level::ERROR.primary_title(clean(&self.message)));
        if let Some(Span { document, bytes }) = &self.span {
            let text = &document.text;
            let start = text.floor_char_boundary(bytes.start);
            let line_end = text[start..].find('\n').map_or(text.len(), |at| start + at);
            let marked = start..text.floor_char_boundary(bytes.end).clamp(start, line_end);
            let annotation = AnnotationKind::Primary.span(marked);
            group = group.element(Snippet::source(text).path(document.origin.to_string()).annotation(annotation));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(clean(help)));
        }
        Renderer::plain().render(&[group])
    }
}

/// The error on one line.
impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(span) = &self.span {
            write!(f, "{span:?}: ")?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}
