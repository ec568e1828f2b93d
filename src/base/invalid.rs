//! The error for bad input, and the place in a file that it points at.

use std::{fmt, ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::origin::Origin;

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
