//! Reads the engine's specs of the Container Device Interface (CDI).

use indexmap::IndexMap;

use crate::{
    base::Origin,
    cards::{Card, Kind},
    engine::Engine,
    lang::yaml::{self, Node},
    model::Fault,
    shell::{Delimiter, Program, Shell, scripts},
};

/// What the specs say of one kind of device.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CdiSpec {
    /// Such as `nvidia.com/gpu`.
    pub kind: String,
    /// By their names, each with the paths of its nodes.
    devices: IndexMap<String, Vec<String>>,
    /// The files that come with every device.
    pub mounts: Vec<CdiMount>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CdiMount {
    pub on_host: String,
    pub in_container: String,
}

impl CdiSpec {
    /// None if the engine has no device of exactly this kind.
    pub async fn find(engine: &Engine, machine: &dyn Shell, kind: &str) -> Result<Option<Self>, Fault> {
        let directories = engine.info.cdi_spec_dirs.as_deref().unwrap_or_default();
        if directories.is_empty() {
            return Ok(None);
        }
        let delimiter = Delimiter::random();
        let program = Program::new()
            .list("directories", directories)
            .set("delimiter", delimiter.word())
            .then(scripts::READ_SPECS);
        let texts = machine.ask_in_time("the search for CDI specs", program).await?;
        let mut spec = Self { kind: kind.to_owned(), ..Self::default() };
        for text in delimiter.fields(texts.as_bytes()) {
            spec.add(&String::from_utf8_lossy(text));
        }
        Ok((!spec.devices.is_empty()).then_some(spec))
    }

    /// Like the engine, this passes over a file that it cannot read.
    fn add(&mut self, text: &str) {
        let Ok(root) = yaml::parse(Origin::Disk("a CDI spec".into()), text.to_owned()) else { return };
        if text_of(&root, "kind").as_ref() != Some(&self.kind) {
            return;
        }
        for device in items_of(&root, "devices") {
            let nodes = edits_of(device, "deviceNodes").iter().filter_map(|node| text_of(node, "path"));
            self.devices.extend(text_of(device, "name").map(|name| (name, nodes.collect())));
        }
        for mount in edits_of(&root, "mounts") {
            if let (Some(on_host), Some(in_container)) = (text_of(mount, "hostPath"), text_of(mount, "containerPath")) {
                self.mounts.push(CdiMount { on_host, in_container });
            }
        }
    }

    /// The card's full CDI name. A spec can be older than the cards' numbers, so a UUID is best. AMD's specs have
    /// none, so there it is the device that has this card's node and no other card's.
    pub fn name_of(&self, kind: &Kind, card: &Card) -> Option<String> {
        let name = if kind.is_found_in_kernel() {
            let is_its = |nodes: &[String]| nodes.iter().filter_map(|node| kind.minor_of(node)).eq([card.minor]);
            self.devices.iter().find(|(_, nodes)| is_its(nodes))?.0.clone()
        } else {
            let mut names = card.uuid.clone().into_iter().chain([card.id.to_string(), format!("gpu{}", card.id)]);
            names.find(|name| self.devices.contains_key(name))?
        };
        Some(format!("{}={name}", self.kind))
    }
}

fn field<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.entries().ok()?.iter().find(|entry| entry.key.value == key).map(|entry| &entry.value)
}

fn text_of(node: &Node, key: &str) -> Option<String> {
    field(node, key)?.text().ok().map(str::to_owned)
}

fn items_of<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    field(node, key).map(Node::items).unwrap_or_default()
}

fn edits_of<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    field(node, "containerEdits").map(|edits| items_of(edits, key)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_named_only_as_a_spec_of_exactly_its_kind_names_it() {
        let mut spec = CdiSpec { kind: "nvidia.com/gpu".into(), ..CdiSpec::default() };
        spec.add(r#"{"kind": "k8s.device-plugin.nvidia.com/gpu", "devices": [{"name": "3"}]}"#);
        spec.add(
            "---\nkind: nvidia.com/gpu\ndevices: [{name: '0'}, {name: GPU-0}, {name: '1'}, {name: gpu2}, {name: all}]",
        );
        spec.add("kind: [");
        let cuda = crate::cards::Kinds::default().find("cuda").unwrap().clone();
        let name = |id| spec.name_of(&cuda, &Card { uuid: Some(format!("GPU-{id}")), ..Card::numbered(id) });
        assert_eq!(name(0).unwrap(), "nvidia.com/gpu=GPU-0");
        assert_eq!(name(1).unwrap(), "nvidia.com/gpu=1");
        assert_eq!(name(2).unwrap(), "nvidia.com/gpu=gpu2");
        assert_eq!(name(3), None);
    }
}
