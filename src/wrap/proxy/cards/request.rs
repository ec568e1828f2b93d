//! Reads which cards of one kind a new container asks for.

use serde_json::Value;

use crate::{
    cards::{Card, CardPool, Kind},
    wrap::held_cards::Wanted,
    wrap::proxy::json::{field, list, mounts, text, texts, variable},
};

/// More than any machine has. It bounds what a count or a range is expanded to.
const MAX_CARDS: u32 = 1024;

/// NVIDIA's runtime can be set up to take each mount in here for a card.
pub const CARD_MOUNTS: &str = "/var/run/nvidia-container-devices/";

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
    pub fn name(&self, pool: &CardPool) -> String {
        let id_of = |is_meant: &dyn Fn(&Card) -> bool| {
            pool.cards.iter().chain(&pool.seen).find(|card| is_meant(card)).map(|card| card.id)
        };
        match self {
            Self::Id(id) => id.to_string(),
            Self::Minor(minor) => id_of(&|card| card.minor == *minor).unwrap_or(*minor).to_string(),
            Self::Ordinal(id) if pool.kind.numbers_by_id() => id.to_string(),
            Self::Ordinal(ordinal) => id_of(&|card| card.ordinal == *ordinal)
                .unwrap_or(ordinal.saturating_add(pool.kind.first_id))
                .to_string(),
            Self::Uuid(start) => {
                id_of(&|card| card.has_uuid_starting_with(start)).map_or(start.clone(), |id| id.to_string())
            }
        }
    }
}

/// What one flag or variable says.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Selection {
    #[default]
    Nothing,
    All,
    Named(Vec<Mention>),
    /// It has this word, which a vendor's program may take for a card.
    Unknown(String),
}

/// Whether it names a slice of a card in MIG mode. Such a card is not leased.
pub fn is_slice(word: &str) -> bool {
    let is_pair = word
        .split_once(':')
        .is_some_and(|(card, slice)| [card, slice].iter().all(|number| number.parse::<u32>().is_ok()));
    is_pair || word.starts_with("MIG-")
}

/// The entries of a list of cards. Each is without the CDI kind or the chip's model that may stand before it.
pub fn words<'a>(list: &'a str, kind: &Kind) -> impl Iterator<Item = &'a str> {
    list.split(',').map(|word| {
        let word = word.trim_matches([' ', '"', '\'']);
        let in_cdi_name = || word.trim_start_matches("runtime.").strip_prefix(kind.cdi.as_deref()?)?.strip_prefix('=');
        let after_model =
            || Some(word.strip_prefix("Ascend")?.split_once('-')?.1).filter(|rest| rest.parse::<u32>().is_ok());
        in_cdi_name().map(|device| device.strip_prefix("gpu").unwrap_or(device)).or_else(after_model).unwrap_or(word)
    })
}

/// AMD's runtime takes a card's UUID as a hexadecimal number. A long one needs no `0x`.
fn amd_uuid(word: &str) -> Option<String> {
    let word = word.to_lowercase();
    let digits = word.strip_prefix("0x").or((word.len() > 8).then_some(&word))?;
    Some(format!("GPU-{:016x}", u64::from_str_radix(digits, 16).ok()?))
}

impl Selection {
    /// `number` says what a plain number means there.
    fn of_list(list: &str, kind: &Kind, number: fn(u32) -> Mention) -> Self {
        let of_word = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            let is_no_card =
                ["", "void", "none", "NoDevFiles", &kind.no_cards].iter().any(|none| word.eq_ignore_ascii_case(none));
            if is_amd(kind)
                && let Some(uuid) = amd_uuid(word)
            {
                return Self::Named(vec![Mention::Uuid(uuid)]);
            }
            match (first.parse::<u32>(), last.parse::<u32>()) {
                _ if word.eq_ignore_ascii_case("all") => Self::All,
                (Ok(first), Ok(last)) if first <= last => {
                    Self::named((first..=last).take(MAX_CARDS as usize).map(number).collect())
                }
                _ if word.starts_with("GPU-") => Self::Named(vec![Mention::Uuid(word.into())]),
                _ if is_no_card || is_slice(word) || word == "-1" => Self::Nothing,
                _ => Self::Unknown(word.into()),
            }
        };
        words(list, kind).map(of_word).fold(Self::Nothing, Self::and)
    }

    fn named(mut mentions: Vec<Mention>) -> Self {
        mentions.truncate(MAX_CARDS as usize);
        if mentions.is_empty() { Self::Nothing } else { Self::Named(mentions) }
    }

    pub fn of_runtime_variable(config: &Value, kind: &Kind) -> Option<Self> {
        Some(Self::of_list(variable(config, kind.runtime_env.as_deref()?)?, kind, Mention::Id))
    }

    /// What the variables of the compute library leave, together.
    pub fn of_visible_variable(config: &Value, kind: &Kind) -> Option<Self> {
        let read = |name: &str| Some(Self::of_list(variable(config, name)?, kind, Mention::Ordinal));
        match (read(kind.visible_env.as_deref()?), kind.narrowing_env.iter().find_map(|name| read(name))) {
            (Some(outer), Some(inner)) => Some(outer.narrowed_by(inner)),
            (outer, inner) => outer.or(inner),
        }
    }

    /// The numbers in `inner` are positions in this list.
    fn narrowed_by(self, inner: Self) -> Self {
        match (self, inner) {
            (Self::Named(outer), Self::Named(inner)) => {
                let meant = |mention: Mention| match mention {
                    Mention::Ordinal(position) => outer.get(position as usize).cloned(),
                    other => Some(other),
                };
                Self::named(inner.into_iter().map_while(meant).collect())
            }
            (outer @ (Self::Nothing | Self::Unknown(_)), _) | (outer, Self::All) => outer,
            (_, inner) => inner,
        }
    }

    /// An entry of `DeviceRequests` from `--gpus`. `gpus_are_amds` is as in [`Surroundings`].
    pub fn of_gpus(request: &Value, kind: &Kind, gpus_are_amds: bool) -> Self {
        if !is_gpus_for(request, kind, gpus_are_amds) {
            return Self::Nothing;
        }
        match field(request, "Count").as_i64().unwrap_or_default() {
            ..0 => Self::All,
            0 => Self::of_list(&Vec::from_iter(texts(request, "DeviceIDs")).join(","), kind, Mention::Id),
            // The engine gives the first ones.
            count => {
                Self::named((kind.first_id..).take(count.min(MAX_CARDS.into()) as usize).map(Mention::Id).collect())
            }
        }
    }

    /// A name in an entry of `DeviceRequests` for CDI.
    pub fn of_cdi_name(name: &str, kind: &Kind) -> Self {
        if is_cdi_name_for(name, kind) { Self::of_list(name, kind, Mention::Id) } else { Self::Nothing }
    }

    /// The mounts in [`CARD_MOUNTS`].
    pub fn of_mounts(host: &Value, kind: &Kind) -> Self {
        let names = mounts(host).filter_map(|(_, target)| target.strip_prefix(CARD_MOUNTS)?.rsplit('/').next());
        if is_nvidia(kind) { Self::of_list(&Vec::from_iter(names).join(","), kind, Mention::Id) } else { Self::Nothing }
    }

    pub fn mentions(&self) -> &[Mention] {
        match self {
            Self::Named(mentions) => mentions,
            Self::Nothing | Self::All | Self::Unknown(_) => &[],
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown(word), _) | (_, Self::Unknown(word)) => Self::Unknown(word),
            (Self::All, _) | (_, Self::All) => Self::All,
            (one, other) => Self::named([one.mentions(), other.mentions()].concat()),
        }
    }
}

pub fn is_cdi_name_for(name: &str, kind: &Kind) -> bool {
    name.split_once('=').is_some_and(|(its, _)| Some(its.trim_start_matches("runtime.")) == kind.cdi.as_deref())
}

pub fn is_nvidia(kind: &Kind) -> bool {
    kind.runtime.as_deref() == Some("nvidia") || kind.tool.is_some_and(|tool| tool.program() == "nvidia-smi")
}

fn is_amd(kind: &Kind) -> bool {
    kind.runtime.as_deref() == Some("amd")
}

fn is_gpus_for(request: &Value, kind: &Kind, gpus_are_amds: bool) -> bool {
    match text(request, "Driver") {
        "" if is_amd(kind) => gpus_are_amds,
        "" | "nvidia" => is_nvidia(kind),
        driver => kind.runtime.as_deref() == Some(driver),
    }
}

/// What decides how a request is read, apart from the request.
#[derive(Default)]
pub struct Surroundings<'a> {
    /// The config of the container's image.
    pub image: &'a Value,
    pub default_runtime: &'a str,
    /// Whether the engine has the vendor's runtime under its usual name. If not, any runtime may read its variable.
    pub knows_runtime: bool,
    /// The device numbers of the cards' nodes, as a cgroup rule has them, by the number in each node's name. Empty if they are not known.
    pub nodes: Vec<(u32, String)>,
    /// The engine serves a `--gpus` that names no driver with AMD's cards if the machine has none of NVIDIA's.
    pub gpus_are_amds: bool,
    /// A rootless engine cannot keep a container from a node that it sees.
    pub is_rootless: bool,
}

#[derive(Debug, Clone, Default)]
pub struct CardRequest {
    /// By `--gpus`, CDI names and device nodes.
    devices: Selection,
    pub runtime_variable: Selection,
    pub visible_variable: Selection,
    /// The names and values that `visible_variable` was read from.
    pub library_variables: Vec<(String, String)>,
    /// As in [`Surroundings`].
    pub gpus_are_amds: bool,
    /// Why it can open every card whatever it is given, as it fits after "since".
    pub opens_all: Option<&'static str>,
    /// As in [`Surroundings`].
    pub nodes: Vec<(u32, String)>,
    /// Whether the vendor's runtime makes the container.
    pub uses_runtime: bool,
    /// Whether `runtime_variable` is only the image's or the runtime's default.
    pub is_variable_implied: bool,
}

impl CardRequest {
    pub fn read(config: &Value, surroundings: &Surroundings, kind: &Kind) -> Self {
        let host = field(config, "HostConfig");
        let runtime =
            Some(text(host, "Runtime")).filter(|name| !name.is_empty()).unwrap_or(surroundings.default_runtime);
        let gpus_are_amds = surroundings.gpus_are_amds;
        // Such a request leaves the choice of cards to the variable.
        let names_no_card = |request| {
            is_gpus_for(request, kind, gpus_are_amds)
                && list(request, "DeviceIDs").is_empty()
                && Selection::of_gpus(request, kind, gpus_are_amds) == Selection::Nothing
        };
        let uses_runtime =
            kind.runtime.as_deref() == Some(runtime) || list(host, "DeviceRequests").iter().any(names_no_card);
        let in_rules = texts(host, "DeviceCgroupRules").filter_map(|rule| card_in_rule(rule, &surroundings.nodes));
        let devices =
            devices_in(host, kind, gpus_are_amds).and(Selection::named(in_rules.map(Mention::Minor).collect()));
        let visible_variable = Selection::of_visible_variable(config, kind).unwrap_or_default();
        let with_value = |name: &str| Some((name.to_owned(), variable(config, name)?.to_owned()));
        let library_variables = kind.library_variables().filter_map(with_value).collect();
        let nodes = surroundings.nodes.clone();
        let mut request = Self {
            devices,
            visible_variable,
            library_variables,
            gpus_are_amds,
            uses_runtime,
            nodes,
            ..Self::default()
        };
        request.opens_all = request.why_it_opens_all(host, surroundings, kind);

        let is_plain = surroundings.knows_runtime && runtime == "runc" && request.devices == Selection::Nothing;
        match Selection::of_runtime_variable(config, kind) {
            Some(_) if is_plain && !uses_runtime && request.opens_all.is_none() => {}
            Some(given) => request.runtime_variable = given,
            None if uses_runtime => {
                // NVIDIA's runtime gives all cards to an old CUDA image.
                let has = |name| variable(config, name).or(variable(surroundings.image, name)).is_some();
                let is_old_image = is_nvidia(kind) && has("CUDA_VERSION") && !has("NVIDIA_REQUIRE_CUDA");
                let wants_cards = !text(host, "Runtime").is_empty()
                    || request.can_open_cards()
                    || request.visible_variable != Selection::Nothing;
                let by_default = (is_old_image || kind.unset_means_all && wants_cards).then_some(Selection::All);
                request.runtime_variable =
                    Selection::of_runtime_variable(surroundings.image, kind).or(by_default).unwrap_or_default();
                request.is_variable_implied = true;
            }
            None => {}
        }
        request
    }

    /// Only the pool tells which nodes are those of an integrated GPU, or of another vendor's.
    pub fn without_other_devices(mut self, pool: &CardPool) -> Self {
        if let Selection::Named(mut mentions) = self.devices {
            mentions.retain(|mention| !matches!(mention, Mention::Minor(minor) if pool.is_other_device(*minor)));
            self.devices = Selection::named(mentions);
        }
        self.nodes.retain(|(minor, _)| !pool.is_other_device(*minor));
        self
    }

    fn why_it_opens_all(&self, host: &Value, surroundings: &Surroundings, kind: &Kind) -> Option<&'static str> {
        let allows_cards = |rule: &str| match Vec::from_iter(rule.split([' ', ':']))[..] {
            ["a", ..] | ["c", "*", ..] => true,
            ["c", ..] if surroundings.nodes.is_empty() => true,
            ["c", major, "*", ..] => {
                surroundings.nodes.iter().any(|(_, numbers)| numbers.split(':').next() == Some(major))
            }
            _ => false,
        };
        let has_rule = texts(host, "DeviceCgroupRules").any(allows_cards);
        let sees_nodes = mounts(host).any(|(source, _)| is_above_nodes(source, kind));
        if field(host, "Privileged") == true {
            Some("it is privileged")
        } else if list(host, "Devices").iter().any(|device| is_above_nodes(text(device, "PathOnHost"), kind)) {
            Some("--device names their directory")
        } else if has_rule && (sees_nodes || self.devices == Selection::Nothing) {
            Some("a --device-cgroup-rule lets it open them")
        } else {
            (sees_nodes && surroundings.is_rootless).then_some("it mounts their directory")
        }
    }

    /// Whether it asks the engine or a runtime for cards, and does not only tell its programs of some.
    pub fn asks_for_devices(&self) -> bool {
        self.devices != Selection::Nothing || self.runtime_variable != Selection::Nothing
    }

    /// Whether a flag or a variable of its author's asks for them.
    pub fn is_explicit(&self) -> bool {
        self.devices != Selection::Nothing || self.runtime_variable != Selection::Nothing && !self.is_variable_implied
    }

    pub fn can_open_cards(&self) -> bool {
        self.asks_for_devices() || self.opens_all.is_some()
    }

    pub fn unknown_word(&self) -> Option<&str> {
        [&self.devices, &self.runtime_variable, &self.visible_variable].into_iter().find_map(
            |selection| match selection {
                Selection::Unknown(word) => Some(word.as_str()),
                _ => None,
            },
        )
    }

    /// Whether it will be able to open only the cards that it gets. Its programs then count them from 0.
    pub fn is_confined(&self) -> bool {
        self.asks_for_devices() && self.opens_all.is_none()
    }

    /// Whether its author has counted the cards from 0 already, since it names the only ones that it can open.
    pub fn counts_from_zero(&self) -> bool {
        self.is_confined() && !self.named_devices().is_empty()
    }

    fn named_devices(&self) -> Vec<Mention> {
        [self.devices.mentions(), self.runtime_variable.mentions()].concat()
    }

    /// "All" gives way to names. So `--gpus all` with `CUDA_VISIBLE_DEVICES=2,3` means two cards.
    pub fn wanted(&self, pool: &CardPool) -> Wanted {
        let mut mentions = self.named_devices();
        if !self.counts_from_zero() {
            mentions.extend_from_slice(self.visible_variable.mentions());
        }
        let names = indexmap::IndexSet::<String>::from_iter(mentions.iter().map(|mention| mention.name(pool)));
        if names.is_empty() { Wanted::All } else { Wanted::Named(names.into_iter().collect()) }
    }
}

/// The number in the node's name, if the cgroup rule is for one card.
pub fn card_in_rule(rule: &str, nodes: &[(u32, String)]) -> Option<u32> {
    let numbers = rule.strip_prefix("c ")?.split(' ').next()?;
    nodes.iter().find(|(_, its)| its == numbers).map(|(minor, _)| *minor)
}

pub fn is_above_nodes(path: &str, kind: &Kind) -> bool {
    let path = path.trim_end_matches('/');
    !path.is_empty() && kind.node(0).is_some_and(|node| node.starts_with(&format!("{path}/")))
}

fn devices_in(host: &Value, kind: &Kind, gpus_are_amds: bool) -> Selection {
    let mut devices = Selection::of_mounts(host, kind);
    for request in list(host, "DeviceRequests") {
        devices = devices.and(Selection::of_gpus(request, kind, gpus_are_amds));
        for name in texts(request, "DeviceIDs").filter(|_| text(request, "Driver") == "cdi") {
            devices = devices.and(Selection::of_cdi_name(name, kind));
        }
    }
    let mapped = list(host, "Devices").iter().map(|device| text(device, "PathOnHost"));
    if mapped.clone().any(|path| is_above_nodes(path, kind)) {
        return devices.and(Selection::All);
    }
    let minors = mapped.chain(mounts(host).map(|(source, _)| source)).filter_map(|path| kind.minor_of(path));
    devices.and(Selection::named(minors.map(Mention::Minor).collect()))
}
