//! Which unit depends on which. There may be cycles.

use std::collections::{HashMap, VecDeque};

use indexmap::{IndexMap, IndexSet};

use crate::base::{FromText, keyword};

#[derive(Debug, Clone, Copy)]
pub enum Format {
    /// A map from each unit to the list of those that it depends on.
    Json,
    /// The `ops_config.txt` that CANN's operator libraries write when they are configured.
    Cann,
}

impl FromText for Format {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("json", Self::Json), ("cann", Self::Cann)])
    }
}

const CANN_KEYS: [&str; 11] = [
    "OP_CATEGORY",
    "OP_NAME",
    "HOSTNAME",
    "MODE",
    "DIR",
    "OPTYPE",
    "ACLNNTYPE",
    "DEPENDENCIES",
    "COMPUTE_UNIT",
    "TILING_DIR",
    "DISABLE_IN_OPP",
];

#[derive(Default)]
pub struct Graph {
    names: IndexSet<String>,
    /// By the unit's index, as is `needed_by`.
    needs: Vec<Vec<usize>>,
    needed_by: Vec<Vec<usize>>,
    categories: HashMap<String, Vec<usize>>,
}

impl Graph {
    pub const MAX_BYTES: u64 = 64 << 20;

    pub fn parse(text: &str, format: Format) -> Result<Self, String> {
        let mut graph = Self::default();
        let text = text.trim_start_matches('\u{feff}');
        match format {
            Format::Cann => graph.read_cann(text)?,
            Format::Json => {
                let map = serde_json::from_str::<IndexMap<String, Vec<String>>>(text);
                for (unit, needs) in
                    map.map_err(|error| format!("it is not a map from units to lists of units: {error}"))?
                {
                    graph.add(&unit, needs.iter().map(String::as_str));
                }
            }
        }
        Ok(graph)
    }

    fn read_cann(&mut self, text: &str) -> Result<(), String> {
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            // Any word that is no key is a value of the last key.
            let mut values = HashMap::<&str, Vec<&str>>::new();
            let mut key = "";
            for word in line.split(';').map(str::trim).filter(|word| !word.is_empty()) {
                if CANN_KEYS.contains(&word) { key = word } else { values.entry(key).or_default().push(word) }
            }
            let one = |key| values.get(key).map(|values| values[0]);
            let name = one("OP_NAME").ok_or_else(|| format!("line {} has no OP_NAME", index + 1))?;
            let category = one("OP_CATEGORY").unwrap_or_default();
            let name = if name == "common" { format!("{category}.common") } else { name.to_owned() };
            let unit = self.add(&name, values.get("DEPENDENCIES").into_iter().flatten().copied());
            self.categories.entry(category.to_owned()).or_default().push(unit);
        }
        // An empty graph would select nothing, and pass.
        if self.categories.is_empty() {
            return Err("it lists no operator".into());
        }
        for (category, units) in self.categories.clone() {
            if let Some(common) =
                self.names.get_index_of(&format!("{category}.common")).filter(|common| units.contains(common))
            {
                units.into_iter().for_each(|unit| self.link(unit, common));
            }
        }
        Ok(())
    }

    fn add<'a>(&mut self, unit: &str, needs: impl IntoIterator<Item = &'a str>) -> usize {
        let (index, is_new) = self.names.insert_full(unit.to_owned());
        if is_new {
            self.needs.push(Vec::new());
            self.needed_by.push(Vec::new());
        }
        for needed in needs {
            let needed = self.add(needed, []);
            self.link(index, needed);
        }
        index
    }

    fn link(&mut self, unit: usize, needed: usize) {
        self.needs[unit].push(needed);
        self.needed_by[needed].push(unit);
    }

    pub fn units(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub fn has(&self, unit: &str) -> bool {
        self.names.contains(unit)
    }

    pub fn has_category(&self, category: &str) -> bool {
        self.categories.contains_key(category)
    }

    /// The other units that depend on `units`, each with its next step towards the nearest of them.
    pub fn dependents<'a>(&self, units: impl IntoIterator<Item = &'a String>) -> Vec<(&str, &str)> {
        self.reach(units, &self.needed_by)
    }

    /// The other units that `units` depend on, each with one that needs it.
    pub fn dependencies<'a>(&self, units: impl IntoIterator<Item = &'a String>) -> Vec<(&str, &str)> {
        self.reach(units, &self.needs)
    }

    fn reach<'a>(&self, units: impl IntoIterator<Item = &'a String>, edges: &[Vec<usize>]) -> Vec<(&str, &str)> {
        let mut queue: VecDeque<usize> = units.into_iter().filter_map(|unit| self.names.get_index_of(unit)).collect();
        let mut seen = vec![false; self.names.len()];
        let mut reached = Vec::new();
        queue.iter().for_each(|unit| seen[*unit] = true);
        while let Some(unit) = queue.pop_front() {
            for &next in &edges[unit] {
                if !std::mem::replace(&mut seen[next], true) {
                    reached.push((self.names[next].as_str(), self.names[unit].as_str()));
                    queue.push_back(next);
                }
            }
        }
        reached
    }
}
