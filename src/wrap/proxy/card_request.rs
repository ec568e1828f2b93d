//! Reads which cards of one kind a new container asks for.

use serde_json::Value;

use super::json::{field, list, text, texts, variable};
use crate::{
    cards::{Card, Kind, Pool},
    wrap::held_cards::Wanted,
};

/// More than any machine has. It bounds what a count or a range is expanded to.
const MAX_CARDS: u32 = 1024;

/// One card, as a request names it.
#[derive(Debug, Clone, PartialEq)]
pub enum Mention {
    Id(u32),
    /// By its device node.
    Minor(u32),
    /// In the variable that the compute library reads.
    Ordinal(u32),
    /// A UUID, or its beginning.
    Uuid(String),
}

impl Mention {
    /// The same for all ways to name one card of this machine.
    pub fn name(&self, pool: &Pool) -> String {
        let id_of =
            |is_meant: &dyn Fn(&Card) -> bool| pool.cards.iter().find(|card| is_meant(card)).map(|card| card.id);
        match self {
            Self::Id(id) => id.to_string(),
            Self::Minor(minor) => id_of(&|card| card.minor == *minor).unwrap_or(*minor).to_string(),
            Self::Ordinal(id) if pool.kind.numbers_by_id() => id.to_string(),
            Self::Ordinal(ordinal) => id_of(&|card| card.ordinal == *ordinal)
                .unwrap_or(ordinal.saturating_add(pool.kind.first_id))
                .to_string(),
            Self::Uuid(start) => id_of(&|card| card.uuid.iter().any(|uuid| uuid.starts_with(start)))
                .map_or(start.clone(), |id| id.to_string()),
        }
    }
}

/// What one flag or variable says.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Selection {
    /// Also for a slice of a card in MIG mode, which is not leased.
    #[default]
    Nothing,
    All,
    Named(Vec<Mention>),
}

impl Selection {
    /// `number` says what a plain number means there.
    fn of_words<'a>(words: impl IntoIterator<Item = &'a str>, number: fn(u32) -> Mention) -> Self {
        let mut mentions = Vec::new();
        for word in words.into_iter().map(|word| word.trim_matches([' ', '"', '\''])) {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            match (first.parse::<u32>(), last.parse::<u32>()) {
                _ if word.eq_ignore_ascii_case("all") => return Self::All,
                (Ok(first), Ok(last)) => mentions.extend((first..=last).take(MAX_CARDS as usize).map(number)),
                _ if word.starts_with("GPU-") => mentions.push(Mention::Uuid(word.into())),
                _ => {}
            }
            mentions.truncate(MAX_CARDS as usize);
        }
        Self::named(mentions)
    }

    fn named(mentions: Vec<Mention>) -> Self {
        if mentions.is_empty() { Self::Nothing } else { Self::Named(mentions) }
    }

    pub fn of_runtime_variable(config: &Value, kind: &Kind) -> Option<Self> {
        Some(Self::of_words(variable(config, kind.runtime_env.as_deref()?)?.split(','), Mention::Id))
    }

    pub fn of_visible_variable(config: &Value, kind: &Kind) -> Option<Self> {
        Some(Self::of_words(variable(config, kind.visible_env.as_deref()?)?.split(','), Mention::Ordinal))
    }

    /// An entry of `DeviceRequests` from `--gpus`.
    pub fn of_gpus(request: &Value, kind: &Kind) -> Self {
        if !is_gpus_for(request, kind) {
            return Self::Nothing;
        }
        match field(request, "Count").as_i64().unwrap_or_default() {
            ..0 => Self::All,
            0 => Self::of_words(texts(request, "DeviceIDs").flat_map(|ids| ids.split(',')), Mention::Id),
            // The engine gives the first ones.
            count => {
                Self::named((kind.first_id..).take(count.min(MAX_CARDS.into()) as usize).map(Mention::Id).collect())
            }
        }
    }

    /// A name in an entry of `DeviceRequests` for CDI.
    pub fn of_cdi_name(name: &str, kind: &Kind) -> Self {
        let device = kind.cdi.as_deref().and_then(|cdi| name.strip_prefix(cdi)?.strip_prefix('='));
        Self::of_words(device.map(|device| device.strip_prefix("gpu").unwrap_or(device)), Mention::Id)
    }

    pub fn mentions(&self) -> &[Mention] {
        match self {
            Self::Named(mentions) => mentions,
            Self::Nothing | Self::All => &[],
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, _) | (_, Self::All) => Self::All,
            (one, other) => Self::named([one.mentions(), other.mentions()].concat()),
        }
    }
}

fn is_gpus_for(request: &Value, kind: &Kind) -> bool {
    let is_nvidia =
        kind.runtime.as_deref() == Some("nvidia") || kind.tool.is_some_and(|tool| tool.program() == "nvidia-smi");
    match text(request, "Driver") {
        "" | "nvidia" => is_nvidia,
        driver => kind.runtime.as_deref() == Some(driver),
    }
}

pub fn is_privileged(config: &Value) -> bool {
    field(field(config, "HostConfig"), "Privileged") == true
}

/// Whether the vendor's runtime will read the container's variables, and so those of its image too.
pub fn uses_runtime(config: &Value, kind: &Kind, default_runtime: &str) -> bool {
    let host = field(config, "HostConfig");
    let runtime = Some(text(host, "Runtime")).filter(|name| !name.is_empty()).unwrap_or(default_runtime);
    // Such a request leaves the choice of cards to the variable.
    let names_no_card = |request| is_gpus_for(request, kind) && Selection::of_gpus(request, kind) == Selection::Nothing;
    kind.runtime.as_deref() == Some(runtime) || list(host, "DeviceRequests").iter().any(names_no_card)
}

#[derive(Debug, Clone, Default)]
pub struct CardRequest {
    /// By `--gpus`, CDI names and device nodes.
    devices: Selection,
    pub runtime_variable: Selection,
    pub visible_variable: Selection,
    /// Whether it can open every card whatever it is given: it is privileged, or has a directory of device nodes.
    opens_all: bool,
}

impl CardRequest {
    /// `image` is the config of the container's image if its variables count, and else null.
    pub fn read(config: &Value, image: &Value, kind: &Kind) -> Self {
        let host = field(config, "HostConfig");
        let mut devices = Selection::Nothing;
        for request in list(host, "DeviceRequests") {
            devices = devices.and(Selection::of_gpus(request, kind));
            for name in texts(request, "DeviceIDs").filter(|_| text(request, "Driver") == "cdi") {
                devices = devices.and(Selection::of_cdi_name(name, kind));
            }
        }
        let mapped = Vec::from_iter(list(host, "Devices").iter().map(|device| text(device, "PathOnHost")));
        let bound = texts(host, "Binds").filter_map(|bind| bind.split(':').next());
        let mounted = list(host, "Mounts").iter().map(|mount| text(mount, "Source"));
        let minors = mapped.iter().copied().chain(bound).chain(mounted).filter_map(|path| kind.minor_of(path));
        devices = devices.and(Selection::named(minors.map(Mention::Minor).collect()));

        let is_above_nodes = |path: &&str| {
            kind.node(0).is_some_and(|node| node.starts_with(&format!("{}/", path.trim_end_matches('/'))))
        };
        let has_directory = mapped.iter().filter(|path| !path.is_empty()).any(is_above_nodes);
        Self {
            devices: if has_directory { Selection::All } else { devices },
            runtime_variable: Selection::of_runtime_variable(config, kind)
                .or(Selection::of_runtime_variable(image, kind))
                .unwrap_or_default(),
            visible_variable: Selection::of_visible_variable(config, kind).unwrap_or_default(),
            opens_all: has_directory || is_privileged(config),
        }
    }

    /// Whether it asks the engine or a runtime for cards, and does not only tell its programs of some.
    pub fn asks_for_devices(&self) -> bool {
        self.devices != Selection::Nothing || self.runtime_variable != Selection::Nothing
    }

    pub fn asks_for_any(&self) -> bool {
        self.asks_for_devices() || self.visible_variable != Selection::Nothing
    }

    /// Whether it will be able to open only the cards that it gets. Its programs then count them from 0.
    pub fn is_confined(&self) -> bool {
        self.asks_for_devices() && !self.opens_all
    }

    /// Whether its author has counted the cards from 0 already, since it names the only ones that it can open.
    pub fn counts_from_zero(&self) -> bool {
        self.is_confined() && !self.named_devices().is_empty()
    }

    fn named_devices(&self) -> Vec<Mention> {
        [self.devices.mentions(), self.runtime_variable.mentions()].concat()
    }

    /// "All" gives way to names. So `--gpus all` with `CUDA_VISIBLE_DEVICES=2,3` means two cards.
    pub fn wanted(&self, pool: &Pool) -> Wanted {
        let mut mentions = self.named_devices();
        if !self.counts_from_zero() {
            mentions.extend_from_slice(self.visible_variable.mentions());
        }
        let names = indexmap::IndexSet::<String>::from_iter(mentions.iter().map(|mention| mention.name(pool)));
        if names.is_empty() { Wanted::All } else { Wanted::Named(names.into_iter().collect()) }
    }
}
