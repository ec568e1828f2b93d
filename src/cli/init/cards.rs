//! The cards that a `docker run` line asks for, in any of the ways that vendors have.

use std::sync::Arc;

use crate::{
    base::text::plain,
    cards::{Kind, Kinds, signs},
    lang::docker_flags::Flag,
};

/// Runtimes that give no cards begin so.
const PLAIN_RUNTIMES: [&str; 6] = ["runc", "crun", "runsc", "kata", "sysbox", "io.containerd."];

/// Hygon's lines are AMD's, but for this mount and the node `/dev/mkfd`. Many have only one of the two.
const HYGON_DRIVER: &str = "/opt/hyhal";

const NAMED_BY_VARIABLE: &str = "a variable named the cards; check this count";

#[derive(Default)]
pub struct Cards {
    pub kind: Option<Arc<Kind>>,
    /// As a flag or a variable said.
    count: Option<usize>,
    nodes: usize,
    /// Why the line does not tell for sure.
    doubt: Option<&'static str>,
    /// What may ask for cards, and is not in `devices`.
    pub remark: Option<String>,
}

/// A flag by its long name, and its value.
#[derive(Clone, Copy)]
struct Word<'a> {
    flag: &'a str,
    value: &'a str,
}

impl<'a> Word<'a> {
    fn new((flag, value): &'a Flag) -> Self {
        Self { flag, value: value.as_deref().unwrap_or_default() }
    }

    /// The path on the host, for a device or a mount.
    fn path(self) -> &'a str {
        let path = match self.flag {
            "--device" | "--volume" => self.value.split(':').next(),
            "--mount" => {
                self.value.split(',').find_map(|field| field.strip_prefix("source=").or(field.strip_prefix("src=")))
            }
            _ => None,
        };
        path.unwrap_or_default().trim_end_matches('/')
    }

    /// A variable or a CDI name, as its two sides.
    fn sides(self) -> (&'a str, &'a str) {
        self.value.split_once('=').unwrap_or((self.value, "all"))
    }

    fn is_cdi_name_of(self, kind: &Kind) -> bool {
        self.flag == "--device" && kind.cdi.as_deref() == Some(self.sides().0)
    }

    /// A shell variable may stand for the number.
    fn is_node_of(self, kind: &Kind) -> bool {
        let before_variable = self.path().split_once('$').map(|(before, _)| format!("{before}0"));
        kind.minor_of(before_variable.as_deref().unwrap_or(self.path())).is_some()
    }

    fn is_shared_node_of(self, kind: &Kind) -> bool {
        kind.shared_nodes.iter().any(|node| node == self.path())
    }

    fn belongs_to(self, kind: &Kind) -> bool {
        let path = self.path();
        // All of /dev does not tell which kind is meant.
        let is_directory = self.flag == "--device" && path != "/dev" && !path.is_empty() && kind.has_cards_in(path);
        match self.flag {
            "--gpus" => kind.name == "cuda" || kind.runtime.as_deref() == Some("amd"),
            "--runtime" => kind.runtime.as_deref() == Some(self.value),
            "--env" => kind.reads(self.sides().0),
            _ if self.is_cdi_name_of(kind) || self.is_node_of(kind) || self.is_shared_node_of(kind) => true,
            _ if path.starts_with("/dev/dri/card") => kind.has_cards_in("/dev/dri"),
            _ => is_directory || kind.mounts.iter().any(|mount| mount == path),
        }
    }

    fn looks_like_cards(self) -> bool {
        let (name, list) = self.sides();
        match self.flag {
            "--runtime" => !PLAIN_RUNTIMES.iter().any(|plain| self.value.starts_with(plain)),
            "--env" => signs::looks_like_variable(name, list),
            "--device" if self.value.contains(['$', '=']) => true,
            _ => signs::looks_like_node(self.path()) || self.path() == HYGON_DRIVER,
        }
    }

    fn opens_all_devices(self) -> bool {
        self.flag == "--privileged" && self.value != "false" || self.path() == "/dev"
    }
}

/// Nothing for all. A variable is taken to name one card.
fn length_of(list: &str) -> Option<usize> {
    let length = |word: &str| {
        let range =
            word.split_once('-').and_then(|(first, last)| last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?));
        usize::from(range.unwrap_or(0)) + 1
    };
    match list {
        "" | "-1" | "none" | "void" => Some(0),
        "all" => None,
        _ => Some(list.split(',').map(length).sum()),
    }
}

/// The kind that most of the words belong to. Its name in the image's counts too, and then the first kind.
fn likeliest_kind<'a>(words: &[Word], image: &str, kinds: &'a Kinds) -> Option<&'a Arc<Kind>> {
    let evidence = |kind: &Kind| {
        // Without the shared node, a render node is for video or graphics.
        let can_compute = words.iter().any(|word| word.is_shared_node_of(kind));
        let counts = |word: &&Word| word.belongs_to(kind) && (can_compute || !word.path().starts_with("/dev/dri"));
        let mut parts = image.split(|c: char| !c.is_ascii_alphabetic());
        let is_in_image = parts.any(|part| part == kind.name || Some(part) == kind.runtime.as_deref());
        (words.iter().filter(counts).count(), is_in_image)
    };
    let best = Vec::from_iter(kinds.iter()).into_iter().rev().max_by_key(|kind| evidence(kind))?;
    let (flags, is_in_image) = evidence(best);
    let is_other_vendors = |word: &Word| [HYGON_DRIVER, "/dev/mkfd"].contains(&word.path()) && !word.belongs_to(best);
    let is_shown = flags > 0 || is_in_image && words.iter().any(|word| word.opens_all_devices());
    (is_shown && !words.iter().any(is_other_vendors)).then_some(best)
}

impl Cards {
    /// Removes the flags that `devices` sees to.
    pub fn take_from(flags: &mut Vec<Flag>, image: &str, kinds: &Kinds) -> Self {
        let words = Vec::from_iter(flags.iter().map(Word::new));
        let mut cards = Self { kind: likeliest_kind(&words, image, kinds).cloned(), ..Self::default() };
        if let Some(kind) = cards.kind.clone() {
            if !words.iter().any(|word| word.belongs_to(&kind)) {
                cards.doubt = Some("the image's name told the kind; check it and the count");
            }
            flags.retain(|flag| !cards.take(Word::new(flag), &kind));
            if cards.count.is_none() && cards.nodes == 0 {
                flags.retain(|flag| !cards.take_variable_as_node(Word::new(flag)));
            }
        }
        let left = || flags.iter().map(Word::new);
        let unknown = left().find(|word| word.looks_like_cards());
        cards.remark = unknown.or(left().find(|word| cards.kind.is_none() && word.opens_all_devices())).map(|word| {
            let written = plain(&format!("{} {}", word.flag, word.value));
            format!(
                "`{}` may give the job cards, but jobrun cannot tell their kind, so the job does not queue for them: \
                 set `devices`, with a kind from the config's `device_kinds` if none is built in",
                written.trim_end()
            )
        });
        cards
    }

    fn take(&mut self, word: Word, kind: &Kind) -> bool {
        if !word.belongs_to(kind) {
            // jobrun adds these by their ids. An image may not know their names.
            return kind.is_found_in_kernel()
                && word.flag == "--group-add"
                && ["video", "render"].contains(&word.value);
        }
        let list = word.sides().1;
        match word.flag {
            "--gpus" => {
                let ids = word.value.trim_matches('"').strip_prefix("device=");
                self.count = self.count.or(ids.map_or(word.value.trim_start_matches("count=").parse().ok(), length_of));
            }
            "--env" => self.count = length_of(list).or(self.count),
            _ => self.nodes += usize::from(word.is_node_of(kind) || word.is_cdi_name_of(kind) && list != "all"),
        }
        if word.value.contains('$') {
            self.doubt = Some(NAMED_BY_VARIABLE);
        }
        true
    }

    /// As in Ascend's `--device $DEVICE`.
    fn take_variable_as_node(&mut self, word: Word) -> bool {
        let is_variable = word.flag == "--device" && word.value.starts_with('$');
        if is_variable {
            self.nodes += 1;
            self.doubt = Some(NAMED_BY_VARIABLE);
        }
        is_variable
    }

    /// The job's `devices`.
    pub fn line(&self) -> Option<String> {
        let count = self.count.or(Some(self.nodes).filter(|nodes| *nodes > 0));
        let count = count.map_or("all".into(), |count| count.to_string());
        let comment = self.doubt.map(|doubt| format!(" # {doubt}")).unwrap_or_default();
        self.kind.as_ref().map(|kind| format!("devices: {{kind: {}, count: {count}}}{comment}", kind.name))
    }
}
