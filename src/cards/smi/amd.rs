//! The files of AMD's kernel driver, as `amd_cards.sh` prints them. Each partition of a card counts as a card.
//!
//! A card has three numbers, and none follows from another. AMD's container runtime counts by PCI address. So does
//! the id, which also counts the devices that the driver has let go of. ROCm counts in the order of the driver's topology, which gives the ordinal. The render node has the minor.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::tool::{Detail, Reader, Survey, Tool, ToolFacts};
use crate::{
    cards::card::{Card, CardId},
    model::Fault,
    shell::{Program, Shell, scripts},
};

const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes/";
const PROCESSES: &str = "/sys/class/kfd/kfd/proc/";
const PCI_DEVICES: &str = "/sys/bus/pci/drivers/amdgpu/";
const BUS: &str = "/sys/bus/pci/devices/";

/// Hygon's driver has the same topology files, with another vendor in them.
const AMD: u64 = 0x1002;

/// The `gfx_target_version` of the small GPUs in AMD's processors. The large ones, Strix Halo and MI300A, are cards.
const INTEGRATED: [u64; 12] =
    [80001, 90002, 90009, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110502, 110503];

#[derive(Debug)]
pub struct Amdgpu;

#[async_trait]
impl Reader for Amdgpu {
    fn facts(&self) -> ToolFacts {
        ToolFacts { program: "amdgpu", reads_kernel: true, avoids_visible_env: true, ..ToolFacts::default() }
    }

    fn cards(&self, stdout: &str) -> Vec<Card> {
        cards(&Files::new(stdout))
    }

    /// The driver also runs on machines that have none of its cards.
    async fn list(&self, _: Tool, machine: &dyn Shell) -> Result<Option<String>, Fault> {
        let stdout = machine.ask_in_time("the amdgpu driver", Program::new().then(scripts::AMD_CARDS)).await?;
        Ok(if gpus(&Files::new(&stdout)).is_empty() { None } else { Some(stdout) })
    }

    async fn add_details(
        &self,
        _: Tool,
        _: &dyn Shell,
        stdout: &str,
        survey: &mut Survey,
        _: Detail,
    ) -> Result<(), Fault> {
        let files = Files::new(stdout);
        let nodes = survey.cards.iter().map(|card| render_node(card.minor)).chain(["/dev/kfd".into()]);
        // Root's group would open far more than the cards.
        survey.groups = nodes.filter_map(|node| files.number(&node)).filter(|group| *group != 0).collect();
        Ok(())
    }
}

/// The text of each file, by its path.
struct Files<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Files<'a> {
    fn new(stdout: &'a str) -> Self {
        let files = stdout.split("== ").filter_map(|file| file.split_once('\n'));
        Self(files.map(|(path, text)| (path, text.trim())).collect())
    }

    fn text(&self, path: &str) -> Option<&'a str> {
        self.0.get(path).copied().filter(|text| !text.is_empty())
    }

    fn number(&self, path: &str) -> Option<u64> {
        self.text(path)?.parse().ok()
    }

    /// The files in the subdirectories of `directory`: the subdirectory's name, the path within it, and the text.
    fn below(&self, directory: &str) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
        self.0.iter().filter_map(move |(path, text)| {
            let (name, file) = path.strip_prefix(directory)?.split_once('/')?;
            Some((name, file, *text))
        })
    }

    fn pci_devices(&self) -> BTreeSet<&'a str> {
        self.below(PCI_DEVICES).map(|(address, _, _)| address).collect()
    }

    /// AMD's GPUs on the bus that are not in the topology, each with its driver if it has one.
    ///
    /// They keep their ids. Otherwise a card that fails would hand its id, with its lease and its drain, to the next one.
    fn missing_gpus(&self, gpus: &[Gpu]) -> Vec<(&'a str, &'a str)> {
        let may_be_hidden = |driver: &str| driver == "amdgpu" && self.hidden_gpus() > 0;
        let on_bus = self.below(BUS).map(|(address, _, driver)| (address, driver));
        on_bus
            .filter(|(address, driver)| gpus.iter().all(|gpu| gpu.address != *address) && !may_be_hidden(driver))
            .collect()
    }

    /// How many GPUs a device cgroup hides, as in a pod or under Slurm.
    fn hidden_gpus(&self) -> usize {
        self.below(TOPOLOGY).filter(|(_, file, text)| *file == "properties" && text.is_empty()).count()
    }
}

/// The number in a line such as `unique_id 17` or `ue: 0`.
fn property(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

fn render_node(minor: u32) -> String {
    format!("/dev/dri/renderD{minor}")
}

/// A node of the topology that is a card or a partition.
struct Gpu {
    /// Its place in the topology.
    node: u32,
    minor: u32,
    /// The PCI address of the whole card.
    address: String,
    /// Its place among the partitions of that card.
    partition: usize,
    /// 0 if it has none. Older drivers give all partitions of a card the same.
    unique_id: u64,
    target: u64,
}

/// In the order of the topology.
fn gpus(files: &Files) -> Vec<Gpu> {
    let devices = files.pci_devices();
    let gpu = |(node, _, text): (&str, &str, &str)| {
        let minor = property(text, "drm_render_minor").filter(|minor| *minor > 0)?;
        let location = property(text, "location_id")?;
        let domain = property(text, "domain").unwrap_or(0);
        let address = |function| format!("{domain:04x}:{:02x}:{:02x}.{function}", location >> 8, location >> 3 & 31);
        // A partition has its number where a PCI address has the function.
        let last_bits = location & 7;
        let (function, partition) =
            if devices.contains(&*address(last_bits)) { (last_bits, 0) } else { (0, last_bits) };
        Some(Gpu {
            node: node.parse().ok()?,
            minor: minor.try_into().ok()?,
            address: address(function),
            partition: partition as usize,
            unique_id: property(text, "unique_id").unwrap_or(0),
            target: property(text, "gfx_target_version").unwrap_or(0),
        })
    };
    let of_amd = files.below(TOPOLOGY).filter(|(_, _, text)| property(text, "vendor_id") == Some(AMD));
    let mut gpus = Vec::from_iter(of_amd.filter_map(gpu));
    gpus.sort_by_key(|gpu| gpu.node);
    gpus
}

fn cards(files: &Files) -> Vec<Card> {
    let gpus = gpus(files);
    let missing = files.missing_gpus(&gpus);
    let first_id_at = |address: &str| {
        let missing_before = missing.iter().filter(|(other, _)| *other < address).count();
        count_before(address, &gpus, files) + missing_before * partitions_of_each(&gpus, files)
    };
    // One that another driver has, as for a virtual machine, is no card of this machine's.
    let failed = missing.iter().filter(|(_, driver)| driver.is_empty() && !gpus.is_empty()).map(|(address, _)| Card {
        id: first_id_at(address) as CardId,
        ordinal: u32::MAX,
        minor: u32::MAX,
        bus: Some((*address).into()),
        unhealthy: Some(format!("the driver does not have its PCI device {address}")),
        ..Card::default()
    });
    let mut cards = Vec::from_iter(failed);
    let mut ordinal = 0;
    for gpu in &gpus {
        let mut card = gpu.card(&gpus, files);
        // Older drivers do not tell a partition's number.
        let earlier = gpus.iter().filter(|other| other.address == gpu.address && other.minor < gpu.minor).count();
        let partition = gpu.partition.max(earlier);
        card.id = (first_id_at(&gpu.address) + partition) as CardId;
        card.runtime_number = Some((count_before(&gpu.address, &gpus, files) + partition) as u32);
        gpu.add_processes(&mut card, files);
        // ROCm does not count a card that has no node.
        let node = render_node(gpu.minor);
        if files.0.contains_key(&*node) {
            card.ordinal = ordinal;
            ordinal += 1;
        } else {
            card.ordinal = u32::MAX;
            card.unhealthy = Some(format!("its node {node} does not exist"));
        }
        cards.push(card);
    }
    cards.sort_by_key(|card| card.id);
    cards
}

/// Where it cannot be seen, the PCI devices are taken to have the same number of partitions each.
fn partitions_of_each(seen: &[Gpu], files: &Files) -> usize {
    let most_seen = seen.iter().map(|gpu| gpu.partition + 1).max().unwrap_or(1);
    (seen.len() + files.hidden_gpus()).div_ceil(files.pci_devices().len().max(1)).max(most_seen)
}

/// How many of the driver's cards and partitions come before the PCI device at `address`.
fn count_before(address: &str, seen: &[Gpu], files: &Files) -> usize {
    if files.hidden_gpus() == 0 {
        return seen.iter().filter(|gpu| *gpu.address < *address).count();
    }
    // The PCI devices are never hidden.
    files.pci_devices().iter().filter(|other| **other < address).count() * partitions_of_each(seen, files)
}

impl Gpu {
    fn card(&self, all: &[Self], files: &Files) -> Card {
        let path = |name: &str| format!("{PCI_DEVICES}{}/{name}", self.address);
        let mode = files.text(&path("current_compute_partition"));
        let is_whole = mode.is_none_or(|mode| mode == "SPX" || !mode.ends_with("PX"));
        // These files are about the whole card, so they say nothing of one partition.
        let usage = |name| if is_whole { files.number(&path(name)) } else { None };
        let is_unique = self.unique_id != 0
            && all.iter().filter(|other| other.unique_id == self.unique_id).count() == 1
            && (is_whole || files.hidden_gpus() == 0);
        let Self { target, .. } = self;
        let target = (*target > 0).then(|| format!("gfx{}{:x}{:x}", target / 10000, target / 100 % 100, target % 100));
        Card {
            minor: self.minor,
            minor_is_known: true,
            numbers_may_shift: true,
            is_integrated: INTEGRATED.contains(&self.target),
            name: files.text(&path("product_name")).map(str::to_owned).or(target.clone()),
            uuid: is_unique.then(|| format!("GPU-{:016x}", self.unique_id)),
            bus: Some(self.address.clone()),
            capability: target,
            memory_mib: usage("mem_info_vram_total").map(|bytes| bytes >> 20),
            used_mib: usage("mem_info_vram_used").map(|bytes| bytes >> 20),
            utilization: usage("gpu_busy_percent").and_then(|percent| percent.try_into().ok()),
            unhealthy: self.health_problem(files),
            ..Card::default()
        }
    }

    /// A card that sleeps refuses some of its files, so a file that cannot be read is no problem.
    fn health_problem(&self, files: &Files) -> Option<String> {
        if !files.pci_devices().contains(&*self.address) {
            return Some(format!("its PCI device {} is gone", self.address));
        }
        let counts = files.text(&format!("{PCI_DEVICES}{}/ras/umc_err_count", self.address))?;
        if counts.contains("inaccessible") {
            return Some("the driver is recovering it from an error".into());
        }
        let uncorrected = property(counts, "ue:").filter(|count| *count > 0)?;
        Some(format!("it has had {uncorrected} uncorrected memory errors"))
    }

    /// A process has a `vram_` file for each card that it could open. It uses those where it has memory or a queue.
    fn add_processes(&self, card: &mut Card, files: &Files) {
        let Some(gpu_id) = files.text(&format!("{TOPOLOGY}{}/gpu_id", self.node)) else { return };
        let is_use = |(_, file, text): &(&str, &str, &str)| match file.strip_prefix("vram_") {
            Some(its_gpu) => its_gpu == gpu_id && !["", "0"].contains(text),
            None => *text == gpu_id,
        };
        let users = BTreeSet::from_iter(files.below(PROCESSES).filter(is_use).map(|(process, _, _)| process));
        users.into_iter().for_each(|process| card.add_process(process, ""));
    }
}
