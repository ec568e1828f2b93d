//! What jobrun knows about one vendor's cards. It is data: `kinds.yml`, and `device_kinds` in the config.

use std::{
    num::NonZeroU8,
    sync::{Arc, LazyLock},
};

use indexmap::IndexMap;

use super::{
    card::{Card, joined},
    smi::Tool,
};
use crate::{
    base::{FromText, Identifier, Invalid, Label, Origin, Size},
    lang::{
        expr::Words,
        yaml::{self, FromNode, Node},
    },
    model::Fault,
    shell::{Program, Shell, scripts},
};

#[derive(Debug, Clone)]
pub struct Kind {
    pub name: String,
    /// The other kinds with the same `node`. Their tickets count in this kind's queue too.
    pub twins: Vec<String>,
    pub tool: Option<Tool>,
    /// A card's device node, with `{id}` in it.
    node: Option<String>,
    /// The id of the card that the visibility variable calls 0, for kinds without a tool.
    pub first_id: u32,
    /// As in [`Layout::blocks`](super::Layout::blocks). Without them, the tool's reader works them out.
    pub blocks: Option<Vec<usize>>,
    /// A card counts as busy if more of its memory than this is in use. Without it, the tool's reader decides.
    pub idle_mib: Option<u64>,
    pub shared_nodes: Vec<String>,
    pub mounts: Vec<String>,
    /// Whether a card that one container has opened is closed to all others, until that container ends.
    pub exclusive: bool,
    pub cdi: Option<String>,
    pub runtime: Option<String>,
    /// Read by the vendor's runtime as the container is made. It takes the host's ids.
    pub runtime_env: Option<Identifier>,
    /// The value of `runtime_env` that gives a container nothing.
    pub no_cards: String,
    /// Whether the runtime gives all cards if `runtime_env` is not set.
    pub unset_means_all: bool,
    /// The value of `runtime_env` that gives a container the driver's files, but no card.
    pub driver_only: Option<String>,
    /// The driver's main library, by the name that programs load.
    pub driver_library: Option<String>,
    /// The host's libraries (globs) and programs that a container gets if its route brings no driver.
    pub driver_files: Vec<String>,
    /// Read by the compute library. It counts the cards that the process can open.
    pub visible_env: Option<Identifier>,
    /// The library reads the first of these that is set too. It counts within what `visible_env` leaves.
    pub narrowing_env: Vec<Identifier>,
    /// More variables for a process that has cards.
    pub env: IndexMap<Identifier, String>,
    pub options: Words,
    /// Shell that runs before the job's prelude.
    pub setup: String,
    pub check: Option<String>,
    /// What a pod asks for.
    pub resource: Option<String>,
}

/// A path of the host that can go into `-v` and `--device`.
struct HostPath(String);

impl FromText for HostPath {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.starts_with('/') && !text.contains([':', '\n']) {
            true => Ok(Self(text.trim_end_matches('/').to_owned())),
            false => Err(format!("`{text}` is not an absolute path without `:`")),
        }
    }
}

/// What comes before `=` in the name of a CDI device.
struct CdiKind(String);

impl FromText for CdiKind {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_part = |part: &str| Label::from_text(part).is_ok();
        match text.split_once('/') {
            Some((vendor, class)) if is_part(vendor) && is_part(class) => Ok(Self(text.to_owned())),
            _ => Err(format!("`{text}` is not a CDI kind; write it as VENDOR/CLASS, such as nvidia.com/gpu")),
        }
    }
}

const KEYS: &[&str] = &[
    "tool",
    "node",
    "first_id",
    "blocks",
    "idle_memory",
    "shared_nodes",
    "mounts",
    "exclusive",
    "cdi",
    "runtime",
    "runtime_env",
    "no_cards",
    "unset_means_all",
    "driver_only",
    "driver_library",
    "driver_files",
    "visible_env",
    "narrowing_env",
    "env",
    "options",
    "setup",
    "check",
    "resource",
];

impl FromNode for Kind {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(KEYS)?;
        let paths = |key| Ok(fields.or_default::<Vec<HostPath>>(key)?.into_iter().map(|path| path.0).collect());
        let card_node = fields.optional::<HostPath>("node")?.map(|path| path.0);
        if let Some(entry) = fields.entry("node")
            && !card_node.iter().any(|path| path.contains("{id}"))
        {
            return Err(entry.value.span.error("a card's node needs `{id}` where its number goes"));
        }
        Ok(Self {
            name: String::new(),
            twins: Vec::new(),
            tool: fields.optional("tool")?,
            node: card_node,
            first_id: fields.or_default("first_id")?,
            blocks: fields.entry("blocks").map(|entry| block_sizes(&entry.value)).transpose()?,
            idle_mib: fields.optional("idle_memory")?.map(|Size(bytes)| bytes >> 20),
            shared_nodes: paths("shared_nodes")?,
            mounts: paths("mounts")?,
            exclusive: fields.or_default("exclusive")?,
            cdi: fields.optional::<CdiKind>("cdi")?.map(|kind| kind.0),
            runtime: fields.optional("runtime")?,
            runtime_env: fields.optional("runtime_env")?,
            no_cards: fields.optional("no_cards")?.unwrap_or("void".into()),
            unset_means_all: fields.or_default("unset_means_all")?,
            driver_only: fields.optional("driver_only")?,
            driver_library: fields.optional("driver_library")?,
            driver_files: fields.or_default("driver_files")?,
            visible_env: fields.optional("visible_env")?,
            narrowing_env: fields.or_default("narrowing_env")?,
            env: fields.or_default("env")?,
            options: fields.or_default("options")?,
            setup: fields.or_default("setup")?,
            check: fields.optional("check")?,
            resource: fields.optional("resource")?,
        })
    }
}

fn block_sizes(node: &Node) -> Result<Vec<usize>, Invalid> {
    let mut sizes = Vec::from_iter(node.decode::<Vec<NonZeroU8>>()?.into_iter().map(|size| usize::from(size.get())));
    sizes.sort_unstable();
    sizes.dedup();
    match sizes.windows(2).find(|pair| !pair[1].is_multiple_of(pair[0])) {
        Some(pair) => Err(node.span.error(format!("blocks of {} do not fill a block of {}", pair[0], pair[1]))),
        None => Ok(sizes),
    }
}

impl Kind {
    /// Whether that is its own name, or a twin's.
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.twins.iter().any(|twin| twin == name)
    }

    pub fn node(&self, minor: impl ToString) -> Option<String> {
        self.node.as_ref().map(|node| node.replace("{id}", &minor.to_string()))
    }

    /// Whether a process that can open every card knows each by its id. Under Slurm, jobrun itself may not.
    pub fn numbers_by_id(&self) -> bool {
        self.tool.is_some_and(|tool| tool.facts().numbers_by_id)
    }

    /// Whether the kernel's files say which nodes are cards. Other devices have nodes with the same names.
    pub fn is_found_in_kernel(&self) -> bool {
        self.tool.is_some_and(|tool| tool.facts().reads_kernel)
    }

    /// Whether `visible_env` is best left out where it adds nothing.
    pub fn avoids_visible_env(&self) -> bool {
        self.tool.is_some_and(|tool| tool.facts().avoids_visible_env)
    }

    /// All the variables that the compute library reads, `visible_env` first.
    pub fn library_variables(&self) -> impl Iterator<Item = &str> {
        self.visible_env.iter().chain(&self.narrowing_env).map(|name| &**name)
    }

    /// Whether the vendor's library or its runtime reads this variable.
    pub fn reads(&self, variable: &str) -> bool {
        self.library_variables().chain(self.runtime_env.as_deref()).any(|name| name == variable)
    }

    /// What the vendor's runtime calls the card. AMD's does not take the UUIDs that ROCm takes.
    pub fn runtime_name(&self, card: &Card) -> String {
        card.runtime_number.map_or_else(|| card.safe_name(card.id), |number| number.to_string())
    }

    /// Whether both have the same nodes or the same tool.
    pub fn has_same_cards_as(&self, other: &Self) -> bool {
        let tool = |kind: &Self| kind.tool.map(Tool::program);
        self.twins.contains(&other.name) || tool(self).is_some() && tool(self) == tool(other)
    }

    /// The number in `path`, if that is a card's node.
    pub fn minor_of(&self, path: &str) -> Option<u32> {
        let (before, _) = self.node.as_ref()?.split_once("{id}")?;
        let minor = path.strip_prefix(before)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        (self.node(minor)? == path).then_some(minor)
    }

    /// Whether `path` is a card's node, or a directory that has such nodes.
    pub fn has_cards_in(&self, path: &str) -> bool {
        let path = std::path::PathBuf::from_iter(std::path::Path::new(path).components());
        self.minor_of(&path.to_string_lossy()).is_some()
            || self.node(0).is_some_and(|node| std::path::Path::new(&node).starts_with(&path))
    }

    /// The variables that tell a process of `cards` and no others. `sees_no_others` says that it
    /// can open just those anyway.
    pub fn variables(&self, cards: &[Card], sees_no_others: bool) -> IndexMap<String, String> {
        let mut all = IndexMap::new();
        if !cards.is_empty() {
            all.extend(self.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
        }
        if let Some(name) = &self.runtime_env {
            let numbers = Vec::from_iter(cards.iter().map(|card| card.runtime_number.unwrap_or(card.id)));
            all.insert(name.to_string(), if cards.is_empty() { "void".into() } else { joined(&numbers, ",") });
        }
        let is_left_out = sees_no_others && self.avoids_visible_env();
        if !is_left_out && let Some(name) = &self.visible_env {
            let names: Vec<String> = cards.iter().map(|card| card.safe_name(card.ordinal)).collect();
            all.insert(name.to_string(), names.join(","));
        }
        all
    }
}

/// The built-in kinds, and the config's.
#[derive(Debug, Clone)]
pub struct Kinds(IndexMap<Label, Arc<Kind>>);

impl Default for Kinds {
    fn default() -> Self {
        static BUILT_IN: LazyLock<Kinds> = LazyLock::new(|| {
            let tree = yaml::parse(Origin::Bundled("kinds.yml".into()), include_str!("kinds.yml").into());
            Kinds(IndexMap::new()).with(tree.and_then(|tree| tree.decode()).expect("the built-in kinds are valid"))
        });
        BUILT_IN.clone()
    }
}

impl Kinds {
    pub fn with(mut self, more: IndexMap<Label, Kind>) -> Self {
        let named = |(name, kind): (Label, Kind)| (name.clone(), Arc::new(Kind { name: name.to_string(), ..kind }));
        self.0.extend(more.into_iter().map(named));
        let all = self.clone();
        for kind in self.0.values_mut().filter(|kind| kind.node.is_some()) {
            let twins = all.iter().filter(|other| other.node == kind.node && other.name != kind.name);
            Arc::make_mut(kind).twins = twins.map(|twin| twin.name.clone()).collect();
        }
        self
    }

    pub fn find(&self, name: &str) -> Result<&Arc<Kind>, Invalid> {
        self.0.get(name).or(self.iter().find(|kind| kind.name.eq_ignore_ascii_case(name))).ok_or_else(|| {
            Invalid::new(format!("there is no kind of card named `{name}`"))
                .suggest(name, self.0.keys().map(|name| &**name))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.0.values()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Driver {
    /// Those of the kind's `mounts` that the machine has.
    pub mounts: Vec<String>,
    /// The kind's `driver_files`, as file names with their paths. Empty if the main library is not among them.
    pub files: IndexMap<String, String>,
}

impl Driver {
    pub async fn find(kind: &Kind, machine: &dyn Shell) -> Result<Self, Fault> {
        let mut driver = Self::default();
        if !kind.mounts.is_empty() {
            driver.mounts = machine.existing(kind.mounts.clone()).await?;
        }
        if !kind.driver_files.is_empty() {
            let program = Program::new().list("names", &kind.driver_files).then(scripts::FIND_DRIVER);
            driver.files = by_name(&machine.ask_in_time("the search for the driver", program).await?);
        }
        if kind.driver_library.as_ref().is_some_and(|library| !driver.files.contains_key(library)) {
            driver.files.clear();
        }
        Ok(driver)
    }
}

/// As for the loader, the first file of a name counts. A path with `:` cannot be mounted.
fn by_name(paths: &str) -> IndexMap<String, String> {
    let mut files = IndexMap::new();
    for path in paths.lines().filter(|path| !path.contains(':')) {
        if let Some((_, name)) = path.rsplit_once('/') {
            files.entry(name.to_owned()).or_insert(path.to_owned());
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(kind: &str, cards: &[Card], sees_no_others: bool) -> String {
        let variables = Kinds::default().find(kind).unwrap().variables(cards, sees_no_others);
        variables.iter().map(|(name, value)| format!("{name}={value} ")).collect()
    }

    #[test]
    fn the_runtime_gets_the_hosts_ids_and_the_library_its_own_numbers() {
        let cards = [Card { ordinal: 0, ..Card::numbered(4) }, Card { ordinal: 1, ..Card::numbered(5) }];
        assert_eq!(told("corex", &cards, true), "IX_VISIBLE_DEVICES=4,5 CUDA_VISIBLE_DEVICES=0,1 ");
        assert_eq!(told("ascend", &cards, true), "ASCEND_VISIBLE_DEVICES=4,5 ");
        assert_eq!(told("ascend", &cards[1..], false), "ASCEND_VISIBLE_DEVICES=5 ASCEND_RT_VISIBLE_DEVICES=1 ");
        assert_eq!(told("CUDA", &[], false), "NVIDIA_VISIBLE_DEVICES=void CUDA_VISIBLE_DEVICES= ");
    }

    #[test]
    fn only_a_cards_own_node_has_a_number() {
        let paths = ["/dev/davinci12", "/dev/davinci_manager", "/dev/davinci1x", "/dev/davinci01"];
        let ascend = Kinds::default().find("ascend").unwrap().clone();
        assert_eq!(paths.map(|path| ascend.minor_of(path)), [Some(12), None, None, None]);
    }
}
