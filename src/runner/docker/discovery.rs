//! Finds the cards and the driver on an engine's machine, and a way to give them to containers.

use std::sync::Arc;

use super::{equip::CardAccess, probe::machine_of, route::Route, tether::ResourceFactory, trial::Trial};
use crate::{
    devices::{Driver, Pool},
    model::{listener::Events, outcome::Fault},
    plan::Site,
    runner::{context::Context, queue_client::AvailableCards},
};

/// What the engine's machine has of the job's kind.
pub struct FoundCards {
    driver: Driver,
    /// Absent if the job wants no cards.
    cards: Option<AvailableCards>,
    /// The best first. None has been tried.
    routes: Vec<Route>,
}

impl FoundCards {
    /// None if the job names no kind of card.
    pub async fn find(site: &Site, factory: &Arc<ResourceFactory>, context: &Context) -> Result<Option<Self>, Fault> {
        let Some(kind) = &site.kind else { return Ok(None) };
        let machine = machine_of(factory, Some(context.helpers));
        let Some(plan) = &site.devices else {
            // Such a job also runs where there are no cards, and where we may not look for them.
            let driver = Driver::find(kind, &*machine).await.unwrap_or_default();
            return Ok(Some(Self { driver, cards: None, routes: Vec::new() }));
        };
        let finding_pool = Pool::find_with_retries(kind, plan.listed.as_deref(), &*machine);
        let (driver, pool) = tokio::try_join!(Driver::find(kind, &*machine), finding_pool)?;
        plan.check(&pool)?;
        let routes = Route::candidates(&factory.engine, &pool, &*machine).await?;
        Ok(Some(Self { driver, cards: Some(AvailableCards { plan: plan.clone(), pool, machine }), routes }))
    }

    /// Tries the routes to the cards now, so that a job does not find out after its build that none works.
    pub async fn choose_route(
        self,
        site: &Site,
        image: &str,
        factory: &ResourceFactory,
        events: &Events,
    ) -> Result<CardAccess, Fault> {
        let Some(mut cards) = self.cards else { return Ok(CardAccess::without_cards(self.driver)) };
        let trial = Trial { factory, pool: &cards.pool, events, image, image_name: &site.container.image };
        let routes = trial.choose(self.routes).await?;
        let route = &routes[0].route;
        events.note(format!("devices: the container gets them {route}"));
        if factory.engine.is_per_user() && !factory.engine.is_on_this_machine() {
            events.note("devices: the engine is rootless, so jobs on other users' engines are not in its queue");
        }
        let has_driver = routes[0].with_cards.driver || !self.driver.files.is_empty() || !self.driver.mounts.is_empty();
        if !has_driver && !cards.pool.kind.driver_files.is_empty() {
            events.warn("the engine gives containers no driver, and jobrun found none, so the image must bring it");
        }
        if *route == Route::Nodes && site.is_confined() {
            cards.pool.require_nodes();
            cards.plan.check(&cards.pool)?;
        }
        Ok(CardAccess::new(self.driver, cards, routes))
    }
}
