//! Finds the base images in a Dockerfile, so that jobrun can obtain them as it does any image.

use std::{collections::HashMap, ops::Range, sync::LazyLock};

use indexmap::IndexMap;
use regex::{Captures, Regex};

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
