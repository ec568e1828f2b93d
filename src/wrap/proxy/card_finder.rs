//! Works out of which kinds a new container wants cards. Only the kinds that the machine has count.

use std::sync::Arc;

use bollard::errors::Error;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{
    card_request::{CardRequest, is_privileged, uses_runtime},
    json::{field, text},
    relay::Refusal,
};
use crate::{
    base::NamePatterns,
    cards::{Count, Kind, Pool},
    engine::{Engine, short_tag},
    wrap::machine::LazyMachine,
};

/// What cannot stand in a URL's path as part of an image's or a container's name.
pub const UNSAFE_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b':').remove(b'@').remove(b'.').remove(b'-').remove(b'_');

pub struct CardFinder<'a> {
    pub machine: &'a LazyMachine,
    pub engine: &'a Engine,
    /// The body of the request that makes the container.
    pub config: &'a Value,
}

impl CardFinder<'_> {
    pub async fn find(&self) -> Result<Vec<(Pool, CardRequest)>, Refusal> {
        let settings = &self.machine.settings;
        // The config's kinds go before the built-in ones, which may have the same tool.
        let mut kinds = Vec::from_iter(settings.config.kinds.iter());
        kinds.reverse();
        let takes_cards_unasked = !self.needs_no_cards(&settings.config.wrap.no_cards);
        let default_runtime = self.engine.info.default_runtime.as_deref().unwrap_or_default();
        let image_counts = |kind: &Kind| takes_cards_unasked && uses_runtime(self.config, kind, default_runtime);
        let wants_all = takes_cards_unasked && is_privileged(self.config);
        let may_ask =
            |kind: &&Arc<Kind>| image_counts(kind) || CardRequest::read(self.config, &Value::Null, kind).asks_for_any();
        if !wants_all && !kinds.iter().any(may_ask) {
            return Ok(Vec::new());
        }

        let image = self.image_config().await?;
        let read =
            |kind: &Kind| CardRequest::read(self.config, if image_counts(kind) { &image } else { &Value::Null }, kind);
        let requests = Vec::from_iter(kinds.into_iter().map(|kind| (kind, read(kind))));
        let mut asked = Vec::from_iter(requests.iter().filter(|(_, request)| request.asks_for_any()));
        asked.sort_by_key(|(_, request)| !request.asks_for_devices());
        let (found, forbidden) = self.with_pools(asked).await?;
        if !found.is_empty() {
            return Ok(found);
        }
        if let Some(pool) = forbidden {
            pool.check_enough(&[], Count::All)?;
        }
        let is_listed = |kind: &Kind| settings.runner.config.listed(&kind.name).is_none_or(|cards| !cards.is_empty());
        Ok(self.with_pools(requests.iter().filter(|(kind, _)| wants_all && is_listed(kind)).collect()).await?.0)
    }

    /// Keeps the requests for which there are cards. Also gives a kind that the machine has, but jobrun may not use.
    async fn with_pools(
        &self,
        requests: Vec<&(&Arc<Kind>, CardRequest)>,
    ) -> Result<(Vec<(Pool, CardRequest)>, Option<Pool>), Refusal> {
        let mut found: Vec<(Pool, CardRequest)> = Vec::new();
        let mut forbidden = None;
        for (kind, request) in requests {
            let has_same_variable = |other: &Kind| other.visible_env.is_some() && other.visible_env == kind.visible_env;
            let is_settled = |(pool, _): &(Pool, CardRequest)| {
                pool.kind.has_same_cards_as(kind) || !request.asks_for_devices() && has_same_variable(&pool.kind)
            };
            if found.iter().any(is_settled) {
                continue;
            }
            let pool = self.machine.pool(kind).await?;
            if !pool.cards.is_empty() {
                found.push((pool, request.clone()));
            } else if !pool.is_absent() {
                forbidden = Some(pool);
            }
        }
        Ok((found, forbidden))
    }

    /// A pattern may have the image's tag or not.
    fn needs_no_cards(&self, patterns: &[String]) -> bool {
        let given = text(self.config, "Image");
        let short = short_tag(given).trim_start_matches("docker.io/");
        let without_digest = short.split('@').next().unwrap_or_default();
        let other = match without_digest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, _)) => name.to_owned(),
            None => format!("{without_digest}:latest"),
        };
        let patterns = NamePatterns::new(patterns);
        [given, short, without_digest, &other].iter().any(|name| patterns.matches(name))
    }

    /// A client that hears of a missing image pulls it and asks again. No card is held meanwhile.
    async fn image_config(&self) -> Result<Value, Refusal> {
        let image = utf8_percent_encode(text(self.config, "Image"), UNSAFE_IN_PATH);
        match self.engine.get::<Value>(&format!("/images/{image}/json")).await {
            Ok(image) => Ok(field(&image, "Config").clone()),
            Err(Error::DockerResponseServerError { status_code: code @ 400.., message }) => {
                Err(Refusal::of_engine(code, message))
            }
            Err(error) => Err(self.engine.fault("inspect the image", &error).into()),
        }
    }
}
