//! Puts the leased cards into a request, in place of those that it named.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::request::{CARD_MOUNTS, CardRequest, Mention, Selection, card_in_rule, is_above_nodes};
use crate::{
    cards::{Card, CardPool, Kind, joined},
    machine::CdiSpec,
    wrap::{
        cards::Grant,
        held_cards::assign,
        proxy::json::{field, field_mut, list, push, retain, set_variable, text, texts, variable},
    },
};

/// CANN takes only a list in rising order.
const RISING_VARIABLE: &str = "ASCEND_RT_VISIBLE_DEVICES";

/// The cards of one kind that a container has asked for and got.
#[derive(Clone)]
pub struct Assignment {
    pub request: CardRequest,
    pub grant: Grant,
}

impl Assignment {
    fn kind(&self) -> &Kind {
        &self.grant.pool.kind
    }

    /// For each mention its card. None if the container has too few, as when one of "all" is drained.
    fn cards_for(&self, mentions: &[Mention]) -> Vec<Option<&Card>> {
        let Grant { pool, cards } = &self.grant;
        let names = Vec::from_iter(mentions.iter().map(|mention| mention.name(pool)));
        let distinct = Vec::from_iter(IndexSet::<String>::from_iter(names.iter().cloned()));
        let chosen = assign(&distinct, cards, &pool.layout);
        let card = |name| Some(&cards[chosen[distinct.iter().position(|other| other == name)?]?].card);
        names.iter().map(card).collect()
    }

    fn selected(&self, selection: &Selection) -> Vec<&Card> {
        match selection {
            Selection::Nothing | Selection::Unknown(_) => Vec::new(),
            Selection::All => self.grant.cards.iter().map(|held| &held.card).collect(),
            Selection::Named(mentions) => {
                let by_id = self.cards_for(mentions).into_iter().flatten().map(|card| (card.id, card));
                IndexMap::<_, _>::from_iter(by_id).into_values().collect()
            }
        }
    }

    fn gpus_in(&self, request: &Value) -> Selection {
        Selection::of_gpus(request, self.kind(), self.request.gpus_are_amds)
    }

    /// What a vendor's runtime calls them.
    fn runtime_names(&self, selection: &Selection) -> Vec<String> {
        self.selected(selection).iter().map(|card| self.kind().runtime_name(card)).collect()
    }

    /// `cdi` is the engine's spec for this kind, if it has one.
    pub fn rewrite_container(&self, config: &mut Value, cdi: Option<&CdiSpec>) {
        let kind = self.kind();
        let host = field_mut(config, "HostConfig");
        retain(host, "DeviceRequests", |request| self.rewrite_device_request(request, cdi));
        self.rewrite_nodes(host);
        self.rewrite_card_mounts(host);

        if let Some(name) = kind.runtime_env.as_deref().filter(|_| self.request.runtime_variable != Selection::Nothing)
        {
            set_variable(config, name, &self.runtime_names(&self.request.runtime_variable).join(","));
        }
        let has_every_card = self.grant.cards.len() == self.grant.pool.seen.len();
        let needs_no_variable = self.request.is_confined() || has_every_card && kind.avoids_visible_env();
        if !self.request.library_variables.is_empty() {
            self.set_visible_variable(config, &self.request.visible_variable);
        } else if !needs_no_variable {
            self.set_visible_variable(config, &Selection::All);
        }
        set_variable(config, "JOBRUN_DEVICES", &joined(&self.grant.ids(), ","));
    }

    /// For a container with two kinds, of which this one's library obeys the other's variable, as HIP obeys CUDA's.
    /// The variable that it reads first then names all its cards.
    pub fn shield_from(&self, other: &Self, config: &mut Value) {
        let [first, later @ ..] = &self.kind().narrowing_env[..] else { return };
        let is_obeyed = other.kind().visible_env.iter().any(|name| later.contains(name));
        if is_obeyed && variable(config, first).is_none() {
            let named = self.kind().visible_env.as_deref().and_then(|name| variable(config, name));
            let count = named.map_or(self.grant.cards.len(), |list| list.split(',').count());
            set_variable(config, first, &positions(count));
        }
    }

    /// Takes all cards of this kind from a container. With `keeps_driver`, it still gets the driver where it would have.
    pub fn take_away(pool: CardPool, request: CardRequest, keeps_driver: bool, config: &mut Value) {
        let nothing = Self { request, grant: Grant { pool, cards: Vec::new() } };
        let kind = nothing.kind();
        let driver_only = kind.driver_only.as_ref().filter(|_| keeps_driver);
        let host = field_mut(config, "HostConfig");
        retain(host, "DeviceRequests", |request| match driver_only {
            Some(driver_only) if nothing.gpus_in(request) != Selection::Nothing => {
                *field_mut(request, "Count") = 0.into();
                *field_mut(request, "DeviceIDs") = vec![driver_only.as_str()].into();
                true
            }
            _ => nothing.rewrite_device_request(request, None),
        });
        retain(host, "Devices", |device| !is_above_nodes(text(device, "PathOnHost"), kind));
        nothing.rewrite_nodes(host);
        nothing.rewrite_card_mounts(host);
        if let Some(name) = kind.runtime_env.as_deref() {
            set_variable(config, name, driver_only.unwrap_or(&kind.no_cards));
        }
    }

    /// For `docker exec`. An error says why the container's cards will not do.
    pub fn rewrite_exec(&self, config: &mut Value) -> Result<(), String> {
        let Some(name) = self.kind().library_variables().find(|name| variable(config, name).is_some()) else {
            return Ok(());
        };
        // They work together with those that the container was made with.
        for (name, value) in &self.request.library_variables {
            if variable(config, name).is_none() {
                set_variable(config, name, value);
            }
        }
        let selection = Selection::of_visible_variable(config, self.kind()).unwrap_or_default();
        if let Selection::Unknown(word) = &selection {
            return Err(unknown(word, self.kind()));
        }
        if !self.is_counted_from_zero(&selection) && self.cards_for(selection.mentions()).contains(&None) {
            return Err(format!("{name} names a card that the container did not ask for when it was made"));
        }
        self.set_visible_variable(config, &selection);
        Ok(())
    }

    fn is_counted_from_zero(&self, selection: &Selection) -> bool {
        let is_within = |mention: &Mention| matches!(mention, Mention::Ordinal(ordinal) if (*ordinal as usize) < self.grant.cards.len());
        self.request.counts_from_zero()
            && !selection.mentions().is_empty()
            && selection.mentions().iter().all(is_within)
    }

    fn set_visible_variable(&self, config: &mut Value, selection: &Selection) {
        let kind = self.kind();
        let Some(name) = kind.visible_env.as_deref() else { return };
        if *selection == Selection::Nothing || self.is_counted_from_zero(selection) {
            return;
        }
        let number = |card: &&Card| match self.request.is_confined() {
            true => self.grant.cards.iter().filter(|other| other.card.ordinal < card.ordinal).count().to_string(),
            false if kind.numbers_by_id() => card.safe_name(card.id),
            false => card.safe_name(card.ordinal),
        };
        let mut cards = self.selected(selection);
        if name == RISING_VARIABLE {
            cards.sort_by_key(|card| card.ordinal);
        }
        set_variable(config, name, &Vec::from_iter(cards.iter().map(number)).join(","));
        for name in &kind.narrowing_env {
            if variable(config, name).is_some() {
                set_variable(config, name, &positions(cards.len()));
            }
        }
        // Such as the order in which CUDA counts.
        kind.env.iter().for_each(|(name, value)| set_variable(config, name, value));
    }

    /// False if no card is left in it.
    fn rewrite_device_request(&self, request: &mut Value, cdi: Option<&CdiSpec>) -> bool {
        let kind = self.kind();
        if text(request, "Driver") == "cdi" {
            let cdi_name = |card: &Card| {
                let in_spec = cdi.and_then(|spec| spec.name_of(kind, card));
                in_spec.unwrap_or(format!("{}={}", kind.cdi.as_deref().unwrap_or_default(), card.id))
            };
            let rewrite = |name: &str| match Selection::of_cdi_name(name, kind) {
                Selection::Nothing => vec![name.to_owned()],
                selection => self.selected(&selection).into_iter().map(cdi_name).collect(),
            };
            let names = IndexSet::<String>::from_iter(texts(request, "DeviceIDs").flat_map(rewrite));
            *field_mut(request, "DeviceIDs") = names.into_iter().collect();
            return !list(request, "DeviceIDs").is_empty();
        }
        let selection = self.gpus_in(request);
        if selection != Selection::Nothing {
            *field_mut(request, "Count") = 0.into();
            *field_mut(request, "DeviceIDs") = self.runtime_names(&selection).into();
        }
        selection == Selection::Nothing || !self.grant.cards.is_empty()
    }

    fn rewrite_card_mounts(&self, host: &mut Value) {
        let selection = Selection::of_mounts(host, self.kind());
        if selection != Selection::Nothing {
            retain(host, "Binds", |bind| !bind.as_str().unwrap_or_default().contains(&format!(":{CARD_MOUNTS}")));
            retain(host, "Mounts", |mount| !text(mount, "Target").starts_with(CARD_MOUNTS));
            self.runtime_names(&selection)
                .iter()
                .for_each(|name| push(host, "Binds", format!("/dev/null:{CARD_MOUNTS}{name}")));
        }
    }

    fn rewrite_rules(&self, host: &mut Value) {
        let nodes = &self.request.nodes;
        retain(host, "DeviceCgroupRules", |rule| {
            let text = rule.as_str().unwrap_or_default();
            let Some(minor) = card_in_rule(text, nodes) else { return true };
            let card = self.cards_for(&[Mention::Minor(minor)])[0];
            let Some((_, numbers)) = card.and_then(|card| nodes.iter().find(|(its, _)| *its == card.minor)) else {
                return false;
            };
            *rule = format!("c {numbers} {}", text.rsplit(' ').next().unwrap_or_default()).into();
            true
        });
    }

    fn rewrite_nodes(&self, host: &mut Value) {
        self.rewrite_rules(host);
        for (name, fields) in [("Devices", ["PathOnHost", "PathInContainer"]), ("Mounts", ["Source", "Target"])] {
            let paths = |entry: &Value| fields.map(|name| text(entry, name).to_owned());
            self.rewrite_list(host, name, paths, |entry, paths| {
                fields.iter().zip(paths).for_each(|(name, path)| *field_mut(entry, name) = path.into());
            });
        }
        let parts = |bind: &Value| Vec::from_iter(bind.as_str().unwrap_or_default().splitn(3, ':').map(String::from));
        let paths = |bind: &Value| [0, 1].map(|index| parts(bind).get(index).cloned().unwrap_or_default());
        self.rewrite_list(host, "Binds", paths, |bind, paths| {
            *bind = Vec::from_iter(paths.into_iter().chain(parts(bind).into_iter().skip(2))).join(":").into();
        });
    }

    /// Each entry of the list has a path on the host and one in the container. A node that has no card is left out.
    fn rewrite_list(
        &self,
        host: &mut Value,
        name: &str,
        paths: impl Fn(&Value) -> [String; 2],
        set_paths: impl Fn(&mut Value, [String; 2]),
    ) {
        let kind = self.kind();
        let minor =
            |entry: &Value| kind.minor_of(&paths(entry)[0]).filter(|minor| !self.grant.pool.is_other_device(*minor));
        let mentions = Vec::from_iter(list(host, name).iter().filter_map(minor).map(Mention::Minor));
        if mentions.is_empty() {
            return;
        }
        let mut nodes = self.cards_for(&mentions).into_iter().map(|card| kind.node(card?.minor));
        let mut entries = field(host, name).as_array().cloned().unwrap_or_default();
        entries.retain_mut(|entry| {
            if minor(entry).is_none() {
                return true;
            }
            let Some(node) = nodes.next().flatten() else { return false };
            let [on_host, in_container] = paths(entry);
            // A driver looks for a card under its own name. Another name was chosen on purpose.
            let in_container = if in_container == on_host { node.clone() } else { in_container };
            set_paths(entry, [node, in_container]);
            true
        });
        *field_mut(host, name) = entries.into();
    }
}

/// "0,1,2" for three cards.
fn positions(count: usize) -> String {
    joined(&Vec::from_iter(0..count as u32), ",")
}

pub fn unknown(word: &str, kind: &Kind) -> String {
    format!(
        "it is not known which {} card `{word}` means, so it cannot be leased; write numbers, UUIDs or `all`",
        kind.name
    )
}
