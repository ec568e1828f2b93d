//! Finds the images that a Dockerfile names, so that `pull` and `rewrite` can apply to them.
//!
//! What the file means is the builder's to say. It gets the bytes as they are, but for the names that are rewritten.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::LazyLock,
};

use memchr::memmem;
use regex::bytes::{NoExpand, Regex};

use super::instructions::{Instruction, Word, directive, instructions};
use crate::base::raw;

/// The flags that name an image or a stage.
static SOURCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i-u)^--(?:mount=(?:.*,)?["']?)?from=["']?([^,"']+)"#).unwrap());

/// The types of mount that have no files of the context.
static OTHER_MOUNT: LazyLock<Regex> = LazyLock::new(|| Regex::new("[=,]type=(cache|tmpfs|secret|ssh)(,|$)").unwrap());

#[derive(Clone)]
pub struct Dockerfile(pub Vec<u8>);

/// The name of an image or of a stage, and where it is written.
#[derive(Debug, Clone)]
pub struct Reference {
    pub name: String,
    place: Range<usize>,
}

impl Reference {
    fn new(word: &Word) -> Self {
        Self { name: String::from_utf8_lossy(&word.text).into_owned(), place: word.place() }
    }
}

#[derive(Default)]
pub struct Stages {
    stages: Vec<Stage>,
    /// Where the first `FROM` is. Before it are the directives and the global arguments.
    start: usize,
}

struct Stage {
    name: Option<String>,
    base: Reference,
    /// What it copies from or mounts.
    sources: Vec<Reference>,
}

impl Dockerfile {
    pub fn new(content: &[u8]) -> Self {
        Self(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content).to_vec())
    }

    /// A line end in `old` stands for CRLF too.
    pub fn replace(&mut self, old: &str, new: &str) -> Result<(), regex::Error> {
        let old = Regex::new(&regex::escape(old).replace('\n', "\r?\n"))?;
        self.0 = old.replace_all(&self.0, NoExpand(new.as_bytes())).into_owned();
        Ok(())
    }

    /// Writes each reference's name in its place.
    pub fn rename(&mut self, mut references: Vec<Reference>) {
        references.sort_by_key(|reference| reference.place.start);
        for Reference { name, place } in references.into_iter().rev() {
            self.0.splice(place, name.into_bytes());
        }
    }

    /// The image of the `# syntax=` line.
    pub fn frontend(&self) -> Option<Reference> {
        directive(&self.0, "syntax").as_ref().map(Reference::new)
    }

    pub fn has_heredoc(&self) -> bool {
        instructions(&self.0).iter().any(|instruction| instruction.has_heredoc)
    }

    /// BuildKit may give a step's result to a build that has another cache mount. An empty mount with `key` in its name
    /// makes these steps differ from those of all other builds.
    pub fn keep_cached_steps_apart(&mut self, key: &str) {
        let is_cache = |word: &Word| word.text.starts_with(b"--mount=") && memmem::find(&word.text, b"cache").is_some();
        for Instruction { words, .. } in instructions(&self.0).iter().rev() {
            if words.first().is_some_and(|keyword| keyword.is("RUN"))
                && words[1..].iter().take_while(|word| word.text.starts_with(b"--")).any(is_cache)
            {
                let end = words[0].place().end;
                self.0.splice(end..end, format!(" --mount=type=tmpfs,target=/dev/{key}").into_bytes());
            }
        }
    }

    /// What its instructions take from the context, as they write it. Where that is not plain, it is `.`.
    pub fn context_sources(&self) -> Vec<String> {
        let mut sources = Vec::new();
        for Instruction { words, .. } in instructions(&self.0) {
            let Some((keyword, rest)) = words.split_first() else { continue };
            let (flags, arguments) = rest.split_at(rest.iter().take_while(|word| word.text.starts_with(b"--")).count());
            let is_from_elsewhere = |flag: &Word| SOURCE.is_match(&flag.text);
            let mounts_context = |flag: &Word| {
                flag.text.starts_with(b"--mount=") && !is_from_elsewhere(flag) && !OTHER_MOUNT.is_match(&flag.text)
            };
            let copies = (keyword.is("COPY") || keyword.is("ADD")) && !flags.iter().any(is_from_elsewhere);
            let is_json = arguments.first().is_some_and(|word| word.text.starts_with(b"["));
            if flags.iter().any(mounts_context) || copies && is_json {
                sources.push(".".into());
            } else if copies && let Some((_destination, paths)) = arguments.split_last() {
                let files = paths.iter().filter(|word| !word.text.starts_with(b"<<"));
                sources.extend(files.map(|word| raw::to_text(&word.text)));
            }
        }
        sources
    }

    pub fn stages(&self) -> Stages {
        let mut found = Stages::default();
        for Instruction { words, .. } in instructions(&self.0) {
            let Some((keyword, rest)) = words.split_first() else { continue };
            let (flags, arguments) = rest.split_at(rest.iter().take_while(|word| word.text.starts_with(b"--")).count());
            if let Some(base) = arguments.first().filter(|_| keyword.is("FROM")) {
                if found.stages.is_empty() {
                    found.start = keyword.place().start;
                }
                let name = arguments.get(2).map(|name| Reference::new(name).name);
                found.stages.push(Stage { name, base: Reference::new(base), sources: Vec::new() });
            } else if let Some(stage) = found.stages.last_mut() {
                let source = |flag: &Word| Some(flag.part(SOURCE.captures(&flag.text)?.get(1)?.range()));
                stage.sources.extend(flags.iter().filter_map(source).map(|word| Reference::new(&word)));
            }
        }
        found
    }

    /// A Dockerfile whose image has a label for each `FROM` with a variable or quotes, which holds what that comes to.
    pub fn question(&self, stages: &Stages) -> Option<Self> {
        let mut arguments = String::new();
        let mut labels = String::new();
        for (index, stage) in
            stages.stages.iter().enumerate().filter(|(_, stage)| stage.base.name.contains(['$', '"', '\'']))
        {
            let name = answer_label(index);
            arguments += &format!("ARG {name}={}\n", stage.base.name);
            labels += &format!("ARG {name}\nLABEL {name}=${name}\n");
        }
        let rest = format!("{arguments}FROM scratch\n{labels}");
        (!labels.is_empty()).then(|| Self([&self.0[..stages.start], rest.as_bytes()].concat()))
    }
}

fn answer_label(stage: usize) -> String {
    format!("jobrun_base_{stage}")
}

impl Stages {
    /// Takes the labels of the image of [`Dockerfile::question`].
    pub fn take_answers(&mut self, mut labels: HashMap<String, String>) {
        for (index, stage) in self.stages.iter_mut().enumerate() {
            if let Some(name) = labels.remove(&answer_label(index)) {
                stage.base.name = name;
            }
        }
    }

    /// The images that the stage `target` needs, or else the last stage.
    pub fn images(&self, target: Option<&str>) -> Vec<Reference> {
        let named = |name: &str, among: &[Stage]| {
            among.iter().rposition(|stage| stage.name.as_ref().is_some_and(|its| its.eq_ignore_ascii_case(name)))
        };
        let last = self.stages.len().checked_sub(1);
        let mut to_visit = Vec::from_iter(target.map_or(last, |target| named(target, &self.stages)));
        let mut visited = BTreeSet::new();
        let mut images = Vec::new();
        while let Some(index) = to_visit.pop() {
            let Some(stage) = self.stages.get(index).filter(|_| visited.insert(index)) else { continue };
            let base = (&stage.base, named(&stage.base.name, &self.stages[..index]));
            let sources = stage
                .sources
                .iter()
                .map(|source| (source, source.name.parse().ok().or_else(|| named(&source.name, &self.stages))));
            for (reference, stage) in sources.chain([base]) {
                match stage {
                    Some(stage) => to_visit.push(stage),
                    None if ["", "scratch"].contains(&&*reference.name) || reference.name.contains('$') => {}
                    None => images.push(reference.clone()),
                }
            }
        }
        images.sort_by_key(|image| image.place.start);
        images
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(text: &str, target: Option<&str>) -> Vec<String> {
        let stages = Dockerfile::new(text.as_bytes()).stages();
        stages.images(target).into_iter().map(|image| image.name).collect()
    }

    #[test]
    fn only_the_images_of_the_stages_that_are_used_are_needed() {
        let text = "FROM r/a AS A\nFROM r/b AS b\nRUN <<END\nFROM r/heredoc\nEND\nFROM r/c\nFROM a AS d\nONBUILD COPY --from=r/e x y
FROM scratch\nCOPY --from=2 x y\ncopy --chown=1 --from=\"r/f:1\" x y\nRUN --mount=type=bind,from=D,target=/x --mount=from=r/g,target=/y z";
        assert_eq!(images(text, None), ["r/a", "r/c", "r/e", "r/f:1", "r/g"]);
        assert_eq!(images(text, Some("b")), ["r/b"]);
        assert_eq!(images(text, Some("none")), [""; 0]);
        assert_eq!(images("FROM ubuntu AS ubuntu\nCOPY --from=ubuntu x y\nCOPY --from=9 x y", None), ["ubuntu"]);
    }

    #[test]
    fn what_only_looks_like_an_instruction_names_no_image() {
        for middle in [
            "RUN cat >/a <<END && python3 - 3<<-'TWO'\nFROM no\nEND\nFROM no\n\tTWO",
            "ONBUILD COPY << \"E F\" /a\nFROM no\nE F",
            "RUN echo \\ \n# it\n\nFROM no",
            "RUN echo $(( 1 << 3 )) '<<COPY' \"a <<COPY\" <<<COPY it's --from=no",
            "# FROM no \\",
        ] {
            assert_eq!(
                images(&format!("FROM r/\\\na\n{middle}\nCOPY --from=r/b x y\nCOPY"), None),
                ["r/a", "r/b"],
                "{middle}"
            );
        }
        assert_eq!(images("# escape=`\nFROM `\n r/a\nRUN dir c:\\\nCOPY --from=r/b x y", None), ["r/a", "r/b"]);
    }

    #[test]
    fn a_new_name_leaves_all_other_bytes_as_they_are() {
        let mut file = Dockerfile::new(
            b"\xef\xbb\xbf#syntax = r/s:1\r\n# \xb1\xe0\r\nFROM \\\r\n r/a\r\nRUN --mount=target=/\xd2\xeb,from=r/b x\r\n",
        );
        let mut references = file.stages().images(None);
        references.extend(file.frontend());
        references.iter_mut().for_each(|reference| reference.name.insert_str(0, "mirror/"));
        file.rename(references);
        let expected = b"#syntax = mirror/r/s:1\r\n# \xb1\xe0\r\nFROM \\\r\n mirror/r/a\r\nRUN --mount=target=/\xd2\xeb,from=mirror/r/b x\r\n";
        assert_eq!(file.0, expected);
    }
}
