//! The cards of one kind that a run may choose from.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use tokio::time::Instant;

use super::{
    card::{Card, CardId, Count, ids},
    kind::Kind,
    layout::Layout,
    smi::{Detail, Survey},
};
use crate::{
    base::{Environment, retrying},
    model::{Fault, FaultKind},
    shell::Shell,
};

#[derive(Debug, Clone)]
pub struct CardPool {
    pub kind: Arc<Kind>,
    /// As they were when they were found, in the order of their ids.
    pub cards: Vec<Card>,
    pub layout: Layout,
    /// The ids of the groups that a user needs to open the cards.
    pub groups: BTreeSet<u64>,
    /// All that the tool listed at first, whether or not this run may choose them.
    pub seen: Vec<Card>,
    /// Those of the kind's nodes that the machine has.
    present: Vec<String>,
    /// The cards that the tool is asked about again.
    surveyed: Vec<CardId>,
    /// Why there are fewer cards than the machine has.
    narrowed_by: Option<String>,
    /// The cards that the command which wants these holds already.
    pub own_cards: Vec<CardId>,
    /// Whether the run joins a container that has these cards already. They may look busy then.
    pub is_joined: bool,
    /// The cards that the machine has, whether or not this run may choose them.
    installed: Vec<CardId>,
    /// The tool's words about a card that it could not list.
    lost: Option<String>,
}

impl CardPool {
    /// Finds the cards by the vendor's tool, else by their nodes. `listed` ones need neither.
    pub async fn find(kind: &Arc<Kind>, listed: Option<&[CardId]>, machine: &dyn Shell) -> Result<Self, Fault> {
        let patterns = kind.node("*").into_iter().chain(kind.shared_nodes.clone());
        let (present, survey) =
            tokio::try_join!(machine.existing(patterns.collect()), survey(kind, machine, Detail::Numbering))?;
        let Survey { cards: seen, lost, mut layout, groups } = survey.unwrap_or_default();
        if let Some(blocks) = &kind.blocks {
            layout = Layout { blocks: blocks.clone(), first_id: kind.first_id, is_mirrored: false, ..layout };
        }
        let installed: Vec<CardId> = if seen.is_empty() && !kind.is_found_in_kernel() {
            present.iter().filter_map(|path| kind.minor_of(path)).collect()
        } else {
            seen.iter().filter(|card| !card.is_integrated).map(|card| card.id).collect()
        };
        let mut chosen = listed.unwrap_or(&installed).to_vec();
        chosen.sort_unstable();
        chosen.dedup();
        let unlisted = (!seen.is_empty()).then(|| lost.clone().unwrap_or("the vendor's tool does not list it".into()));
        let unseen = |id: CardId| Card {
            ordinal: id.saturating_sub(kind.first_id),
            unhealthy: unlisted.clone(),
            ..Card::numbered(id)
        };
        let cards =
            chosen.iter().map(|id| seen.iter().find(|card| card.id == *id).cloned().unwrap_or_else(|| unseen(*id)));
        let surveyed = ids(&seen);
        let mut pool = Self {
            kind: kind.clone(),
            cards: cards.collect(),
            layout,
            groups,
            seen,
            present,
            surveyed,
            narrowed_by: None,
            own_cards: Vec::new(),
            is_joined: false,
            installed,
            lost,
        };
        if let Some(environment) = machine.environment() {
            pool.stay_within_own_share(environment);
            pool.leave_out_own_cards(&held_by_outer_command(kind, environment));
        }
        Ok(pool)
    }

    /// As [`Self::find`], but it outlasts short trouble.
    pub async fn find_with_retries(
        kind: &Arc<Kind>,
        listed: Option<&[CardId]>,
        machine: &dyn Shell,
    ) -> Result<Self, Fault> {
        let limit = machine.idle_timeout();
        let began = Instant::now();
        // A tool that hangs has used up the limit with its first try, and the next runner is waiting.
        retrying(limit, |_| began.elapsed() < limit, || Self::find(kind, listed, machine)).await
    }

    /// An outer scheduler says which cards are ours in the same variable that we use.
    fn stay_within_own_share(&mut self, environment: &Environment) {
        let kind = self.kind.clone();
        let mut set = kind.library_variables().filter_map(|name| Some((name, environment.get(name)?)));
        let Some((name, mut share)) = set.next() else { return self.stay_within_slurm_job(environment) };
        // The next one counts within `visible_env`. Slurm gives both the same value, and means the same cards.
        if Some(name) == self.kind.visible_env.as_deref()
            && let Some((_, within)) = set.next().filter(|(_, within)| *within != share)
        {
            let outer = Vec::from_iter(share.split(','));
            let inner = within.split(',').map(str::trim);
            let named = inner.filter_map(|word| word.parse().map_or(Some(word), |at: usize| outer.get(at).copied()));
            share = Vec::from_iter(named).join(",");
        }
        let is_named = |card: &Card, word: &str| {
            word.parse() == Ok(card.ordinal) || word.starts_with("GPU-") && card.has_uuid_starting_with(word)
        };
        self.cards.retain(|card| share.split(',').any(|word| is_named(card, word.trim())));
        self.narrowed_by = Some(format!("{name}={share}"));
    }

    /// Slurm sets no such variable for a job that asked for no card. The machine's cards are then other jobs'.
    fn stay_within_slurm_job(&mut self, environment: &Environment) {
        let Some(job) = environment.get("SLURM_JOB_ID") else { return };
        let given = slurm_gpus(environment).unwrap_or_default();
        let first_id = self.kind.first_id;
        let ids = Vec::from_iter(given.split(',').filter_map(|number| first_id.checked_add(number.parse().ok()?)));
        let which = if given.is_empty() { "no card; ask for cards with --gres" } else { &given };
        self.keep_only(&ids, &format!("Slurm's job {job} (it was given {which})"));
    }

    /// For a command that holds these cards already.
    pub fn leave_out_own_cards(&mut self, held: &[CardId]) {
        if !held.is_empty() {
            let others = Vec::from_iter(ids(&self.cards).into_iter().filter(|id| !held.contains(id)));
            self.keep_only(&others, "those that the same command does not hold already");
            self.own_cards.extend(held);
        }
    }

    /// `which` fits after "within".
    pub fn keep_only(&mut self, cards: &[CardId], which: &str) {
        self.cards.retain(|card| cards.contains(&card.id));
        self.narrowed_by = Some(which.into());
    }

    /// What keeps this run from some of the machine's cards, if anything does.
    pub fn limit(&self) -> Option<&str> {
        let is_whole = self.installed.iter().all(|id| ids(&self.cards).contains(id));
        (!is_whole).then(|| self.narrowed_by.as_deref().unwrap_or("the runner's `devices`"))
    }

    pub fn installed_count(&self) -> usize {
        self.installed.len().max(self.cards.len())
    }

    /// Whether the machine has no cards of this kind at all.
    pub fn is_absent(&self) -> bool {
        self.cards.is_empty() && self.installed.is_empty() && self.lost.is_none()
    }

    /// Whether the vendor's tool listed any card.
    pub fn is_surveyed(&self) -> bool {
        !self.surveyed.is_empty()
    }

    /// Whether the machine has this card, or has lost one that may be it.
    pub fn may_have(&self, id: CardId) -> bool {
        let has_node = !self.kind.is_found_in_kernel() && self.has_node(id);
        has_node || self.lost.is_some() || self.installed.contains(&id) || ids(&self.cards).contains(&id)
    }

    pub fn has(&self, path: &str) -> bool {
        self.present.iter().any(|present| present == path)
    }

    pub fn has_node(&self, minor: u32) -> bool {
        self.kind.node(minor).is_some_and(|node| self.has(&node))
    }

    /// Whether the node with this number belongs to a device that is no card, such as another vendor's GPU.
    pub fn is_other_device(&self, minor: u32) -> bool {
        let mut cards = self.seen.iter().filter(|card| !card.is_integrated).chain(&self.cards);
        self.kind.is_found_in_kernel() && self.has_node(minor) && cards.all(|card| card.minor != minor)
    }

    /// Gives up on the cards whose node is missing.
    pub fn require_nodes(&mut self) {
        for index in 0..self.cards.len() {
            if self.cards[index].minor == u32::MAX {
                continue;
            }
            if let Some(node) = self.kind.node(self.cards[index].minor).filter(|node| !self.has(node)) {
                self.cards[index].unhealthy = Some(format!("its node {node} does not exist"));
                self.surveyed.retain(|id| *id != self.cards[index].id);
            }
        }
    }

    /// As [`Self::refresh`], but it outlasts short trouble. The tool has worked before, so it may again.
    pub async fn refresh_with_retries(&self, machine: &dyn Shell) -> Result<Vec<Card>, Fault> {
        retrying(machine.idle_timeout(), |_| true, || self.refresh(machine, Detail::Users)).await
    }

    /// Whether the vendor's tool tells of this card.
    pub fn is_listed_by_tool(&self, card: CardId) -> bool {
        self.surveyed.contains(&card)
    }

    /// The same cards as they are now.
    pub async fn refresh(&self, machine: &dyn Shell, detail: Detail) -> Result<Vec<Card>, Fault> {
        if self.surveyed.is_empty() {
            return Ok(self.cards.clone());
        }
        let Survey { cards: seen, lost, .. } = survey(&self.kind, machine, detail).await?.unwrap_or_default();
        let now = |card: &Card| match seen.iter().find(|seen| is_same_card(seen, card)) {
            _ if !self.surveyed.contains(&card.id) => card.clone(),
            Some(seen) => Card {
                id: card.id,
                ordinal: card.ordinal,
                minor: card.minor,
                minor_is_known: card.minor_is_known,
                numbers_may_shift: seen.numbers_may_shift || seen.id != card.id,
                ..seen.clone()
            },
            None => {
                Card { unhealthy: lost.clone().or(Some("the vendor's tool no longer lists it".into())), ..card.clone() }
            }
        };
        Ok(self.cards.iter().map(now).collect())
    }

    /// Fails if no amount of waiting would give `count` of `cards`.
    pub fn check_enough(&self, cards: &[Card], count: Count) -> Result<(), Fault> {
        let unhealthy =
            cards.iter().filter(|card| card.unhealthy.is_some()).map(|card| format!("; {}", card.health_message()));
        let unhealthy: Vec<String> = unhealthy.collect();
        let healthy = Vec::from_iter(cards.iter().filter(|card| card.unhealthy.is_none()).map(|card| card.id));
        if self.layout.choose(&healthy, count.least()).is_some() {
            return Ok(());
        }
        let advice = match (&self.narrowed_by, self.kind.tool) {
            _ if healthy.len() >= count.least() => {
                format!(
                    ", but no {} of them can work together: {}",
                    count.least(),
                    self.layout.rule().unwrap_or_default()
                )
            }
            (Some(share), _) => format!(" within {share}"),
            _ if cards.is_empty() && self.seen.iter().any(|card| card.is_integrated) => {
                ": an integrated GPU counts only if the runner's `devices` list its id".into()
            }
            _ if cards.is_empty() && self.kind.is_found_in_kernel() => ": the kernel's driver shows none".into(),
            (None, Some(tool)) if cards.is_empty() => format!(": there is no {}, and no device node", tool.program()),
            _ => String::new(),
        };
        let kind = &self.kind.name;
        let usable = healthy.len();
        let reason = format!("the job wants {count} of the {kind} cards, and {usable} can be used here{advice}");
        Err(FaultKind::Device.because(reason + &unhealthy.concat()))
    }

    /// Fails unless `cards` are all that the machine has, and are healthy.
    pub fn check_complete(&self, cards: &[Card]) -> Result<(), Fault> {
        if let Some(card) = cards.iter().find(|card| card.unhealthy.is_some()) {
            return Err(incomplete(&card.health_message()));
        }
        if let Some(words) = &self.lost {
            return Err(incomplete(&format!("one is lost: {words}")));
        }
        match self.installed.iter().find(|id| !ids(cards).contains(id)) {
            Some(id) => {
                let limit = self.narrowed_by.as_deref().unwrap_or("the runner's `devices`");
                Err(incomplete(&format!("card {id} is not in {limit}")))
            }
            None => Ok(()),
        }
    }
}

fn held_by_outer_command(kind: &Kind, environment: &Environment) -> Vec<CardId> {
    let held = environment.get(HELD_CARDS_VARIABLE).unwrap_or_default();
    let cards = held.split(' ').filter_map(|card| card.split_once(':'));
    let of_kind = cards.filter(|(name, _)| kind.is_called(name));
    of_kind.filter_map(|(_, id)| id.parse().ok()).collect()
}

fn is_same_card(a: &Card, b: &Card) -> bool {
    match (&a.uuid, &b.uuid) {
        (Some(a), Some(b)) => a == b,
        _ => a.id == b.id,
    }
}

pub fn incomplete(why: &str) -> Fault {
    FaultKind::Device.because(format!("the job needs every card of the machine (devices.require_all), but {why}"))
}

async fn survey(kind: &Kind, machine: &dyn Shell, detail: Detail) -> Result<Option<Survey>, Fault> {
    let Some(tool) = kind.tool else { return Ok(None) };
    let Some(mut survey) = tool.survey(machine, detail).await? else { return Ok(None) };
    if let Some(idle_mib) = kind.idle_mib {
        survey.cards.iter_mut().for_each(|card| card.judge_by_memory(idle_mib));
    }
    if let Some(environment) = machine.environment()
        && !kind.is_found_in_kernel()
    {
        restore_ids(&mut survey.cards, slurm_gpus(environment));
    }
    Ok(Some(survey))
}

/// The cards that Slurm has given, by the machine's own numbers.
fn slurm_gpus(environment: &Environment) -> Option<String> {
    environment.get("SLURM_STEP_GPUS").or(environment.get("SLURM_JOB_GPUS"))
}

/// Where Slurm hides the other cards, the tool counts ours from 0. The engine does not.
fn restore_ids(cards: &mut [Card], real: Option<String>) {
    let real: Option<Vec<CardId>> = real.and_then(|real| real.split(',').map(|id| id.parse().ok()).collect());
    if let Some(real) = real.filter(|real| real.len() == cards.len()) {
        cards
            .iter_mut()
            .zip(real)
            .for_each(|(card, id)| (card.id, card.minor) = (id, if card.minor == card.id { id } else { card.minor }));
    }
}

/// The cards that the `jobrun wrap --devices` around this process holds, as `KIND:ID` with spaces between. It is not undone.
pub const HELD_CARDS_VARIABLE: &str = "JR_WRAP_CARDS";
