//! The cards that a `docker run` line asks for, in any of the ways that vendors have.

use crate::cards::{Kind, Kinds};

#[derive(Default)]
pub struct Cards {
    pub kind: Option<String>,
    /// As a flag or a variable said.
    count: Option<usize>,
    nodes: usize,
    /// Whether a variable names some of them.
    is_guess: bool,
}

/// Nothing for all. A variable is taken to name one card.
fn length_of(list: &str) -> Option<usize> {
    match list {
        "" | "-1" | "none" | "void" => Some(0),
        "all" => None,
        _ => Some(list.split(',').count()),
    }
}

impl Cards {
    /// Returns whether the flag is about cards, which `devices` sees to.
    pub fn take(&mut self, flag: &str, value: &str, kinds: &Kinds) -> bool {
        let (name, list) = value.split_once('=').unwrap_or((value, "all"));
        let find = |is_it: &dyn Fn(&Kind) -> bool| kinds.iter().find(|kind| is_it(kind)).map(|kind| kind.name.clone());
        let path = value.split(':').next().unwrap_or_default().trim_end_matches('/');
        let kind = match flag {
            "--gpus" => {
                let ids = value.trim_matches('"').strip_prefix("device=");
                self.count = self.count.or(ids.map_or(value.trim_start_matches("count=").parse().ok(), length_of));
                Some("cuda".into())
            }
            "--runtime" => find(&|kind| kind.runtime.as_deref() == Some(value)),
            "--device" | "--volume" => {
                let by_cdi = find(&|kind| kind.cdi.as_deref() == Some(name));
                let by_node = find(&|kind| kind.minor_of(path).is_some());
                self.nodes += usize::from(by_node.is_some() || by_cdi.is_some() && list != "all");
                // All of /dev does not tell which kind is meant.
                let by_directory = find(&|kind| flag == "--device" && path != "/dev" && kind.has_cards_in(path));
                by_cdi.or(by_node).or(by_directory).or(find(&|kind| kind.shared_nodes.iter().any(|node| node == path)))
            }
            "--env" => {
                let kind = find(&|kind| kind.runtime_env.iter().chain(&kind.visible_env).any(|own| **own == *name));
                self.count = kind.as_ref().and(length_of(list)).or(self.count);
                // Two vendors read CUDA's variable, so any other flag knows better.
                kind.map(|kind| self.kind.take().unwrap_or(kind))
            }
            _ => None,
        };
        self.is_guess |= kind.is_some() && value.contains('$');
        kind.map(|kind| self.kind = Some(kind)).is_some()
    }

    /// Whether the kind mounts this path of the host by itself.
    pub fn brings(&self, path: &str, kinds: &Kinds) -> bool {
        let mut drivers = self.kind.iter().flat_map(|kind| kinds.find(kind)).flat_map(|kind| &kind.mounts);
        drivers.any(|driver| driver == path.trim_end_matches('/'))
    }

    /// The job's `devices`.
    pub fn line(&self) -> Option<String> {
        let count = self.count.or(Some(self.nodes).filter(|nodes| *nodes > 0));
        let count = count.map_or("all".into(), |count| count.to_string());
        let comment = if self.is_guess { " # a variable named the cards; check this count" } else { "" };
        self.kind.as_ref().map(|kind| format!("devices: {{kind: {kind}, count: {count}}}{comment}"))
    }
}
