//! Finds out why the job's container ended, when jobrun did not end it.

use std::{collections::HashMap, time::Duration};

use bollard::{models::EventMessage, query_parameters::EventsOptions};
use futures::StreamExt;

use super::{engine::Engine, job_container::JobContainer};
use crate::model::outcome::{FaultKind, Outcome};

pub async fn cause_of_end(engine: &Engine, container: &JobContainer) -> Outcome {
    if let Err(trouble) = engine.check().await {
        engine.gone.cancel();
        return trouble.fault.into();
    }
    let history = recent_events(engine, &container.tether.id).await;
    let last = |action: &str| {
        history.iter().rfind(|event| event.action.as_deref() == Some(action)).and_then(|event| event.time)
    };
    match last("oom") {
        Some(at) if last("kill").is_none() && last("die").is_none_or(|died| died - at < 5) => {
            let reason = format!("the container was killed for lack of memory ({})", container.site.memory_limit());
            Outcome::Failed { code: 137, reason }
        }
        _ if is_running(engine, &container.tether.id).await => FaultKind::Engine
            .because("the connection to the container broke off; the engine was restarted, or a proxy closed it")
            .into(),
        _ => FaultKind::Engine.because("the container was stopped, and not by jobrun").into(),
    }
}

async fn recent_events(engine: &Engine, container: &str) -> Vec<EventMessage> {
    let filters = HashMap::from([("container".to_owned(), vec![container.to_owned()])]);
    let options = EventsOptions { since: Some("1".into()), until: None, filters: Some(filters) };
    let events = engine.api.events(Some(options)).take_until(tokio::time::sleep(Duration::from_millis(400)));
    events.filter_map(|event| std::future::ready(event.ok())).collect().await
}

async fn is_running(engine: &Engine, container: &str) -> bool {
    engine.running_containers().await.is_ok_and(|running| running.iter().any(|listed| listed.id == container))
}
