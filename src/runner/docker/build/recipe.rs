//! What an image is built from: a directory less its `.dockerignore`, and a Dockerfile.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Write},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use sha2::{Digest, Sha256};

use crate::base::{Invalid, Origin};

/// The Dockerfile's name in what is sent to the engine.
pub const DOCKERFILE: &str = ".jobrun.Dockerfile";
const IGNORE_FILE: &str = ".dockerignore";

#[derive(Clone)]
pub struct Recipe {
    directory: PathBuf,
    pub dockerfile: Dockerfile,
    ignore_file: Option<String>,
    ignore: Ignore,
}

impl Recipe {
    /// With a `boundary`, no link may lead out of that directory: a source is someone else's files.
    pub fn read(directory: &Path, dockerfile: &str, boundary: Option<&Path>) -> Result<Self, Invalid> {
        let resolve = |path: &Path, name: &str| match (path.canonicalize(), boundary.map(Path::canonicalize)) {
            (Err(error), _) | (_, Some(Err(error))) => Err(Invalid::new(format!("cannot read {name}: {error}"))),
            (Ok(real), Some(Ok(boundary))) if !real.starts_with(&boundary) => {
                Err(Invalid::new(format!("{name} leads out of the source")))
            }
            (Ok(real), _) => Ok(real),
        };
        let directory = resolve(directory, "the context")?;
        let read = |name: &str| match resolve(&directory.join(name), name)? {
            path if path.is_file() => Origin::Disk(path).read(),
            _ => Err(Invalid::new(format!("{name} is not a file"))),
        };
        let ignore_file = [format!("{dockerfile}{IGNORE_FILE}"), IGNORE_FILE.into()]
            .into_iter()
            .find(|name| directory.join(name).exists());
        let patterns = ignore_file.map(|name| read(&name)).transpose()?;
        let ignore = Ignore::parse(patterns.as_deref().unwrap_or_default())
            .map_err(|why| Invalid::new(format!("{IGNORE_FILE}: {why}")))?;
        Ok(Self { dockerfile: Dockerfile(read(dockerfile)?), ignore_file: patterns, ignore, directory })
    }

    /// Writes the context as a tar that depends on nothing but names, modes and contents.
    pub fn pack(&self, output: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(output);
        let mut walk = walkdir::WalkDir::new(&self.directory).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) = walk.next() {
            let entry = entry?;
            let name = entry.path().strip_prefix(&self.directory).unwrap_or(entry.path());
            let found = entry.path().symlink_metadata()?;
            if self.ignore.excludes(name) || name == IGNORE_FILE {
                if found.is_dir() && !self.ignore.has_exceptions() {
                    walk.skip_current_dir();
                }
                continue;
            }
            let mut header = tar::Header::new_gnu();
            header.set_metadata_in_mode(&found, tar::HeaderMode::Deterministic);
            header.set_mode(found.permissions().mode() & 0o777);
            if found.is_symlink() {
                archive.append_link(&mut header, name, fs::read_link(entry.path())?)?;
            } else if found.is_file() {
                archive.append_data(&mut header, name, File::open(entry.path())?.take(found.len()))?;
            } else if found.is_dir() {
                archive.append_data(&mut header, name, io::empty())?;
            }
        }
        // The engine drops these two from the context if the second names them.
        let ignore_file = format!("{}\n{DOCKERFILE}\n", self.ignore_file.as_deref().unwrap_or(IGNORE_FILE));
        for (name, text) in [(DOCKERFILE, &self.dockerfile.0), (IGNORE_FILE, &ignore_file)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, name, text.as_bytes())?;
        }
        archive.into_inner()?.flush()
    }

    /// The same for recipes that give the same image from the same `arguments`.
    pub fn digest(&self, arguments: &str) -> io::Result<String> {
        struct Hashing(Sha256);
        impl Write for Hashing {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.update(bytes);
                Ok(bytes.len())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut hashing = Hashing(Sha256::new_with_prefix(arguments));
        self.pack(&mut hashing)?;
        Ok(hex::encode(&hashing.0.finalize()[..16]))
    }
}

#[derive(Clone)]
pub struct Ignore {
    patterns: GlobSet,
    is_exception: Vec<bool>,
}

impl Ignore {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut patterns = GlobSetBuilder::new();
        let mut is_exception = Vec::new();
        for line in text.lines().filter(|line| !line.starts_with('#')).map(str::trim) {
            let pattern = line.strip_prefix('!').unwrap_or(line).trim();
            let parts: Vec<&str> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            if !parts.is_empty() {
                // Braces are plain characters here, and `**` may start a part.
                let pattern = parts.join("/").replace('{', "[{]").replace('}', "[}]").replace("**.", "**/*.");
                patterns.add(
                    GlobBuilder::new(&pattern).literal_separator(true).build().map_err(|error| error.to_string())?,
                );
                is_exception.push(line.starts_with('!'));
            }
        }
        Ok(Self { patterns: patterns.build().map_err(|error| error.to_string())?, is_exception })
    }

    pub fn has_exceptions(&self) -> bool {
        self.is_exception.contains(&true)
    }

    /// The last pattern that matches the path, or a directory above it, decides.
    pub fn excludes(&self, path: &Path) -> bool {
        let named = path.ancestors().filter(|above| *above != "");
        named.flat_map(|above| self.patterns.matches(above)).max().is_some_and(|last| !self.is_exception[last])
    }
}

#[derive(Clone)]
pub struct Dockerfile(pub String);

pub struct Base {
    pub image: String,
    place: Range<usize>,
}

static INSTRUCTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^[ \t]*([A-Za-z]+)[ \t]+((?:.*\\[ \t]*\n)*.*)").unwrap());
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[^\s\\]+").unwrap());
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(?:(\w+)|\{(\w+)(?::([-+])([^}]*))?\})").unwrap());

fn expand(text: &str, values: &HashMap<&str, String>) -> String {
    let value = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        let value = values.get(name).cloned().unwrap_or_default();
        let other = found.get(4).map_or("", |other| other.as_str());
        match (found.get(3).map(|sign| sign.as_str()), value.is_empty()) {
            (Some("-"), true) | (Some("+"), false) => other.to_owned(),
            _ => value,
        }
    };
    VARIABLE.replace_all(&text.replace(['"', '\''], ""), value).into_owned()
}

impl Dockerfile {
    /// The images after `FROM` and `COPY --from`, other than `scratch` and earlier stages.
    pub fn bases(&self, arguments: &IndexMap<String, String>) -> Vec<Base> {
        let mut values = HashMap::new();
        let mut stages = vec!["scratch".to_owned()];
        let mut bases = Vec::new();
        let mut before_stages = true;
        for instruction in INSTRUCTION.captures_iter(&self.0) {
            let rest = instruction.get(2).expect("the group is not optional");
            let mut words = WORD.find_iter(rest.as_str()).filter(|word| !word.as_str().starts_with("--"));
            if instruction[1].eq_ignore_ascii_case("ARG") && before_stages {
                for word in words {
                    let (name, default) = word.as_str().split_once('=').unwrap_or((word.as_str(), ""));
                    values.insert(name, arguments.get(name).cloned().unwrap_or_else(|| expand(default, &values)));
                }
            } else if instruction[1].eq_ignore_ascii_case("COPY") {
                let flags = WORD.find_iter(rest.as_str()).take_while(|word| word.as_str().starts_with("--"));
                for (flag, image) in flags.filter_map(|flag| Some((flag, flag.as_str().strip_prefix("--from=")?))) {
                    if image.parse::<u32>().is_err() && !stages.contains(&image.to_lowercase()) {
                        let end = rest.start() + flag.end();
                        bases.push(Base { image: image.into(), place: end - image.len()..end });
                    }
                }
            } else if instruction[1].eq_ignore_ascii_case("FROM")
                && let Some(word) = words.next()
            {
                before_stages = false;
                let image = expand(word.as_str(), &values);
                if !image.is_empty() && !stages.contains(&image.to_lowercase()) {
                    bases.push(Base { image, place: rest.start() + word.start()..rest.start() + word.end() });
                }
                stages.extend(words.nth(1).map(|stage| stage.as_str().to_lowercase()));
            }
        }
        bases
    }

    /// Gives every step's image a label, so that what a broken build leaves can be found.
    pub fn label(&mut self, label: &str) {
        let labelled = |found: &Captures| match found[1].eq_ignore_ascii_case("FROM") {
            true => format!("{}\nLABEL {label}=1", &found[0]),
            false => found[0].to_owned(),
        };
        self.0 = INSTRUCTION.replace_all(&self.0, labelled).into_owned();
    }

    /// Puts an image's id in place of each base. `bases` are in the order that they were found in.
    pub fn pin(&mut self, bases: &[(Base, String)]) {
        bases.iter().rev().for_each(|(base, id)| self.0.replace_range(base.place.clone(), id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        let ignore = Ignore::parse("# *\n*.log\n /build/ \n!build/keep\n**/cache\n./a{1}\n**.tmp\n").unwrap();
        for path in ["x.log", "build", "build/x/y", "deep/er/cache/f", "a{1}", "d/e.tmp"] {
            assert!(ignore.excludes(Path::new(path)), "{path}");
        }
        for path in ["sub/x.log", "build/keep", "build/keep/f", "sub/build", "a1", "# x"] {
            assert!(!ignore.excludes(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn an_image_that_is_copied_from_is_a_base_too() {
        let file = Dockerfile(
            "FROM scratch AS a\nFROM scratch\nCOPY --from=a x y\nCOPY --from=0 x y\ncopy --chown=1 --from=r/t:1 x y"
                .into(),
        );
        assert_eq!(
            file.bases(&IndexMap::new()).iter().map(|base| &file.0[base.place.clone()]).collect::<Vec<_>>(),
            ["r/t:1"]
        );
    }

    #[test]
    fn bases_are_found_through_arguments_and_pinned() {
        let mut file = Dockerfile(
            "ARG R=\"r.example\" TAG\n# FROM no\nfrom --platform=x $R/a:${TAG:-1} AS Tools\nRUN x \\\n  FROM no\nARG R=no\n\
             FROM tools\nFROM scratch\nFROM \\\n ${R}/b"
                .into(),
        );
        let bases = file.bases(&IndexMap::from([("UNUSED".into(), "x".into())]));
        assert_eq!(bases.iter().map(|base| &*base.image).collect::<Vec<_>>(), ["r.example/a:1", "r.example/b"]);
        assert_eq!(file.bases(&IndexMap::from([("TAG".into(), "2".into())]))[0].image, "r.example/a:2");
        file.pin(&bases.into_iter().zip(["ID1".to_owned(), "ID2".to_owned()]).collect::<Vec<_>>());
        assert!(file.0.contains("from --platform=x ID1 AS Tools") && file.0.ends_with("FROM \\\n ID2"), "{}", file.0);
    }
}
