//! Leases the cards that a container wants, and tells its client wherever they differ from those that it has named.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    containers::CardContainers,
    finder::{CardFinder, needs_no_cards},
    implied,
    request::{CardRequest, Selection},
    rewrite::Assignment,
};
use crate::{
    cards::{CardId, CardPool, ids, named},
    engine::Engine,
    machine::CdiSpec,
    model::{Event, Outcome},
    wrap::{
        blame::Blame,
        cards::{CommandCards, Grant},
        held_cards::Wanted,
        machine::LazyMachine,
        proxy::{
            json::{field, list, set_variable, text, texts, variable},
            message::Refusal,
        },
    },
};

pub struct Leasing {
    pub containers: CardContainers,
    machine: Arc<LazyMachine>,
    engine: Engine,
    cards: Arc<CommandCards>,
    blame: Arc<Blame>,
}

/// The cards that a new container wants, for each kind.
#[derive(Default)]
pub struct Needs {
    requests: Vec<(CardPool, CardRequest)>,
    /// The things that it needs a turn for.
    pub turns: Vec<String>,
}

impl Leasing {
    pub fn new(machine: Arc<LazyMachine>, engine: Engine, cards: Arc<CommandCards>, blame: Arc<Blame>) -> Self {
        Self { containers: CardContainers::new(cards.clone(), engine.clone()), machine, engine, cards, blame }
    }

    fn tell(&self, text: String) {
        self.machine.run.events.send(Event::ClientTold(format!("devices: {text}")));
    }

    fn is_helper(&self, config: &Value) -> bool {
        needs_no_cards(text(config, "Image"), &self.machine.settings.config.wrap.no_cards)
    }

    /// Cards that the container would not use are taken out of `config`. `image` is its image's config.
    pub async fn needs_of(&self, config: &mut Value, image: &Value) -> Result<Needs, Refusal> {
        let finder = CardFinder::new(&self.machine, &self.engine, config, image).await?;
        finder.follow_links(config);
        let found = finder.find(config).await?;
        let is_helper = self.is_helper(config);
        let mut needs = Needs::default();
        if found.is_empty() && !is_helper {
            needs = self.needs_if_it_names_none(&finder, config).await?;
        }
        for (pool, request) in found {
            let hides_all = request.is_confined()
                && Selection::of_visible_variable(config, &pool.kind) == Some(Selection::Nothing)
                && implied::slices(config, &pool.kind).is_empty();
            if !is_helper && !hides_all {
                needs.turns.extend(self.turns_on_host(config, &pool, &request));
                needs.requests.push((pool, request));
            } else if request.asks_for_devices() {
                let why = match is_helper {
                    true => "its image is a known helper or is in wrap.no_cards",
                    false => "its variable hides them all",
                };
                if request.is_explicit() {
                    self.tell(format!("the container gets no cards, since {why}"));
                }
                Assignment::take_away(pool, request, !is_helper, config);
            }
        }
        self.hold_back_runtimes(&finder, config);
        Ok(needs)
    }

    async fn needs_if_it_names_none(&self, finder: &CardFinder<'_>, config: &mut Value) -> Result<Needs, Refusal> {
        let kinds = &self.machine.settings.config.kinds;
        if let Some(sign) = self.sign_of_unknown_kind(config).await? {
            let advice = "if that is for an accelerator, describe it in device_kinds";
            self.machine.run.events.warn(format!("the container has {sign}, which jobrun does not lease; {advice}"));
        }
        let slices = kinds.iter().flat_map(|kind| implied::slices(config, kind));
        let mut needs =
            Needs { turns: slices.map(|slice| format!("the MIG device {slice}")).collect(), ..Needs::default() };
        if needs.turns.is_empty() && self.add_own_cards(config).await? {
            needs.requests = finder.find(config).await?;
            if shares_host(config) {
                needs.turns.extend(needs.requests.iter().flat_map(|(pool, _)| all_turns_on_host(pool)));
            }
        }
        Ok(needs)
    }

    /// Other vendors have nodes with the same names as AMD's, so such a kind counts only if the machine has its cards.
    async fn sign_of_unknown_kind(&self, config: &Value) -> Result<Option<String>, Refusal> {
        let kinds = &self.machine.settings.config.kinds;
        let mut known = Vec::from_iter(kinds.iter().filter(|kind| !kind.is_found_in_kernel()).map(|kind| &**kind));
        for kind in kinds.iter().filter(|kind| kind.is_found_in_kernel()) {
            if implied::sign_of_unknown_kind(config, &known).is_some() && self.machine.pool(kind).await?.is_surveyed() {
                known.push(kind);
            }
        }
        Ok(implied::sign_of_unknown_kind(config, &known))
    }

    /// A vendor's runtime that is the engine's default may give cards unless it is told not to.
    fn hold_back_runtimes(&self, finder: &CardFinder, config: &mut Value) {
        for (kind, request) in finder.read(config) {
            let Some(name) = kind.runtime_env.as_deref() else { continue };
            let is_unset = variable(config, name).or(variable(finder.image, name)).is_none();
            if is_unset && request.uses_runtime && !request.can_open_cards() {
                set_variable(config, name, &kind.no_cards);
                if kind.unset_means_all {
                    self.tell(format!(
                        "the container gets no {} cards, since it asks for none; {name} does that",
                        kind.name
                    ));
                }
            }
        }
    }

    /// A workflow for an agent in a cluster names no cards, and expects the agent's. False if there are none to give.
    async fn add_own_cards(&self, config: &mut Value) -> Result<bool, Refusal> {
        let Some((kind, _)) = &self.machine.settings.devices else { return Ok(false) };
        let own = self.cards.own(kind);
        let variables = [Selection::of_runtime_variable(config, kind), Selection::of_visible_variable(config, kind)];
        if own.is_empty() || variables.contains(&Some(Selection::Nothing)) {
            return Ok(false);
        }
        let pool = self.machine.pool(kind).await?;
        implied::ask_for(&own, &pool, config, &self.engine, &*self.machine.machine().shell).await?;
        self.tell(format!("the container asks for no cards, and gets those of --devices: {}", named(&ids(&own))));
        Ok(true)
    }

    /// Jobs that name the same card have never run side by side, so they may use the same ports and kill by name.
    fn turns_on_host(&self, config: &Value, pool: &CardPool, request: &CardRequest) -> Vec<String> {
        // A client waits for it, so it is no server, and its lease keeps it apart from all others.
        let is_passing =
            !request.is_explicit() && field(config, "AttachStdout") == true && self.cards.own(&pool.kind).is_empty();
        let names = match request.wanted(pool) {
            _ if !shares_host(config) => Vec::new(),
            Wanted::Named(names) => names,
            _ if is_passing => Vec::new(),
            _ => return all_turns_on_host(pool),
        };
        names.iter().map(|name| turn_on_host(pool, name)).collect()
    }

    /// Waits for the cards, and puts them into `config`.
    pub async fn grant(
        &self,
        needs: Needs,
        config: &mut Value,
        give_up: &CancellationToken,
    ) -> Result<Vec<Assignment>, Refusal> {
        let uses_cdi =
            list(field(config, "HostConfig"), "DeviceRequests").iter().any(|one| text(one, "Driver") == "cdi");
        let mut specs = Vec::new();
        for (pool, request) in &needs.requests {
            self.explain_all(pool, request);
            specs.push(match pool.kind.cdi.as_ref().filter(|_| uses_cdi) {
                Some(name) => CdiSpec::find(&self.engine, &*self.machine.machine().shell, name).await?,
                None => None,
            });
        }
        let wanted = needs.requests.iter().map(|(pool, request)| (pool.clone(), request.wanted(pool)));
        let grants = self.take(wanted.collect(), give_up).await?;
        let assignments =
            needs.requests.into_iter().zip(grants).map(|((_, request), grant)| Assignment { request, grant });
        let assignments = Vec::from_iter(assignments);
        let mut in_order = Vec::from_iter(assignments.iter().zip(specs));
        // The kind that owns a variable has the last word on it.
        in_order.sort_by_key(|(assignment, _)| assignment.grant.pool.kind.narrowing_env.is_empty());
        for (assignment, spec) in in_order {
            self.explain_grant(assignment);
            assignment.rewrite_container(config, spec.as_ref());
            assignments.iter().for_each(|other| assignment.shield_from(other, config));
        }
        Ok(assignments)
    }

    fn explain_all(&self, pool: &CardPool, request: &CardRequest) {
        if request.wanted(pool) == Wanted::All && !request.is_explicit() {
            let why = request.opens_all.unwrap_or("the vendor's runtime would give them to its image");
            let advice = "if it needs none, put its image in wrap.no_cards";
            self.tell(format!("the container takes all {} cards, since {why}; {advice}", pool.kind.name));
        }
    }

    fn explain_grant(&self, Assignment { request, grant }: &Assignment) {
        let Grant { pool, cards } = grant;
        let (kind, got) = (&pool.kind.name, named(&grant.ids()));
        let why = |otherwise| if cards.iter().all(|held| held.is_own) { "those of --devices" } else { otherwise };
        match request.wanted(pool) {
            Wanted::Named(names) if !names.iter().cloned().eq(grant.ids().iter().map(CardId::to_string)) => {
                let why = why("whichever are free");
                self.tell(format!(
                    "the container names {} of the {kind} cards, and gets {got}: it gets {why}",
                    names.join(",")
                ));
            }
            Wanted::All if cards.len() < pool.installed_count() => {
                let (why, all) = (why("those that can be used, as `jobrun devices` shows"), pool.installed_count());
                self.tell(format!("the container gets {got}, and not all {all} {kind} cards: \"all\" means {why}"));
            }
            _ => {}
        }
    }

    /// The cards that a container of no run's was made with. `image` is its image's config.
    pub async fn cards_of(&self, inspected: &Value, image: &Value) -> Result<Vec<(CardPool, Wanted)>, Refusal> {
        let mut config = inspected["Config"].clone();
        let given = texts(&config, "Env").filter(|entry| texts(image, "Env").all(|inherited| inherited != *entry));
        config["Env"] = Value::from_iter(given);
        config["HostConfig"] = inspected["HostConfig"].clone();
        if self.is_helper(&config) {
            return Ok(Vec::new());
        }
        let finder = CardFinder::new(&self.machine, &self.engine, &config, image).await?;
        finder.follow_links(&mut config);
        let with_its_cards = |(mut pool, request): (CardPool, CardRequest)| {
            pool.is_joined = inspected["State"]["Running"] == true;
            self.explain_all(&pool, &request);
            let wanted = match request.wanted(&pool) {
                Wanted::Named(names) => Wanted::These(names.iter().filter_map(|name| name.parse().ok()).collect()),
                all => all,
            };
            (pool, wanted)
        };
        Ok(finder.find(&config).await?.into_iter().map(with_its_cards).collect())
    }

    /// All or nothing.
    pub async fn take(
        &self,
        wanted: Vec<(CardPool, Wanted)>,
        give_up: &CancellationToken,
    ) -> Result<Vec<Grant>, Refusal> {
        let mut grants = Vec::new();
        for (pool, wanted) in wanted {
            match self.blame.waiting(Box::pin(self.cards.take(&pool, &wanted, give_up))).await {
                Ok(grant) => grants.push(grant),
                Err(outcome) => {
                    if let Outcome::Fault(fault) = &outcome {
                        self.machine.run.events.warn(format!("a container got no cards: {fault}"));
                    }
                    self.give_back(grants).await;
                    return Err(outcome.into());
                }
            }
        }
        Ok(grants)
    }

    pub async fn give_back(&self, grants: Vec<Grant>) {
        for grant in grants {
            self.cards.give_back(&grant).await;
        }
    }
}

fn shares_host(config: &Value) -> bool {
    ["NetworkMode", "PidMode"].iter().any(|mode| text(field(config, "HostConfig"), mode) == "host")
}

fn turn_on_host(pool: &CardPool, card: &str) -> String {
    format!("the host's ports and processes for {} card {card}", pool.kind.name)
}

fn all_turns_on_host(pool: &CardPool) -> Vec<String> {
    pool.cards.iter().map(|card| turn_on_host(pool, &card.id.to_string())).collect()
}
