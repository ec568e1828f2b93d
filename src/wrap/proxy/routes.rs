//! Deals with each call of a run, by handing it to the part that knows its kind of thing.

use std::sync::Arc;

use http::{Method, StatusCode, header};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    call::{Action, Call},
    client::Client,
    containers::Containers,
    filters::Filters,
    json::{field_mut, list, text},
    lines,
    message::{Refusal, Reply, Request, empty_reply, json_reply},
    namespace::{
        Scope, containers, events,
        images::{buildkit, making, removal, transfer, view},
        networks, volumes,
    },
    takeover::Answer,
};

/// One call that is being dealt with.
pub struct Routes<'a> {
    pub containers: &'a Arc<Containers>,
    pub client: &'a Client,
    /// Set when the client has gone, or its step was cancelled.
    pub give_up: CancellationToken,
}

fn ok(value: Value) -> Reply {
    json_reply(StatusCode::OK, &value)
}

fn created(value: Value) -> Reply {
    json_reply(StatusCode::CREATED, &value)
}

/// Gives the things in a reply the names that the run knows. Logs and archives are not JSON, and stay as they are.
pub fn with_own_names(scope: Arc<Scope>, reply: Reply) -> Reply {
    let kind = reply.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    if !kind.is_some_and(|kind| kind.contains("json")) || matches!(reply.status().as_u16(), 204 | 304) {
        return reply;
    }
    lines::rewrite(reply, async move |mut lines| {
        while let Some(line) = lines.next().await {
            lines.send(scope.names.show_in(&line)).await;
        }
    })
}

impl Routes<'_> {
    fn scope(&self) -> &Arc<Scope> {
        &self.containers.scope
    }

    pub async fn answer(&self, call: Call, mut request: Request) -> Result<Answer, Refusal> {
        let (scope, pins, client) = (self.scope(), &self.containers.pins, self.client);
        Ok(Answer::Reply(match call {
            Call::Containers(action) => return self.on_containers(action, request).await,
            Call::Networks(action) => self.on_networks(action, request).await?,
            Call::Volumes(action) => self.on_volumes(action, request).await?,
            Call::Images(action) => self.on_images(action, request).await?,
            Call::Pull if request.parameter("fromImage").is_empty() => making::import(pins.clone(), request).await?,
            Call::Pull => transfer::pull(pins.clone(), request, client).await?,
            Call::Load => transfer::load(pins.clone(), request, client).await?,
            Call::Save => transfer::save(pins, request, client).await?,
            Call::Build => {
                let network = request.parameter("networkmode");
                let (network, _) = networks::join(scope, &network, [""; 2], &mut Value::Null).await?;
                making::build(pins.clone(), request.with("networkmode", &network), client).await?
            }
            Call::Commit => {
                let name = containers::real_name(scope, &request.parameter("container")).await?;
                let request = self.containers.leave_out_of_commit(&name, request.with("container", &name)).await?;
                created(making::commit(pins, request).await?)
            }
            Call::BuildKit => return buildkit::connect(pins.clone(), request).await,
            Call::Events => events::filter(pins.clone(), scope.relay.send(request).await?),
            Call::DiskUsage => ok(self.disk_usage(request).await?),
            Call::ImageForJob(name) => {
                if let Some(id) = pins.made_as(&name) {
                    request.path = ["images".into(), id, "json".into()].into();
                }
                scope.relay.send(request).await?
            }
        }))
    }

    /// For a call that may wait for cards or for a turn.
    async fn patiently<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Containers>, CancellationToken) -> F,
    ) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>> + Send + 'static,
    {
        self.client.keep_waiting(self.scope().make(Box::pin(work(self.containers.clone(), self.give_up.clone())))).await
    }

    async fn on_containers(&self, action: Action, mut request: Request) -> Result<Answer, Refusal> {
        let scope = self.scope();
        Ok(Answer::Reply(match action {
            Action::Create => {
                // The client's body must have come before anything is written to it.
                request.json().await?;
                created(self.patiently(async |all, give_up| all.create(request, &give_up).await).await?)
            }
            Action::Prune => ok(containers::prune(scope, Filters::of(&request)?).await?),
            Action::Remove(name) => return self.on_container(&name, "", request).await,
            Action::On(name, word) => return self.on_container(&name, &word, request).await,
            Action::List => {
                let mut filters = Filters::of(&request)?;
                for name in filters.values_mut("ancestor") {
                    *name = self.containers.pins.get(name).map_or(name.clone(), |pin| pin.id.replace("sha256:", ""));
                }
                for name in filters.values_mut("network") {
                    *name = networks::real_name(scope, name).await?;
                }
                for name in filters.values_mut("volume").iter_mut().filter(|name| !name.starts_with('/')) {
                    *name = volumes::real_name(scope, name).await?;
                }
                ok(containers::list(scope, request, filters).await?)
            }
        }))
    }

    async fn on_container(&self, name: &str, word: &str, mut request: Request) -> Result<Answer, Refusal> {
        let scope = self.scope();
        let name = containers::real_name(scope, name).await?;
        request.path[1] = name.clone();
        match (request.method.as_str(), word) {
            ("POST", "start" | "restart") => {
                return self
                    .patiently(async move |all, give_up| all.start(&name, request, &give_up).await)
                    .await
                    .map(Answer::Reply);
            }
            ("POST", "exec") | ("PUT", "archive") => {
                request = self.patiently(async move |all, give_up| all.enter(&name, request, &give_up).await).await?;
            }
            ("POST", "rename") if containers::is_own(scope, &name).await? => {
                let new_name = containers::new_name(scope, &request.parameter("name")).await?;
                request = request.with("name", &new_name);
            }
            _ => {}
        }
        Answer::to(request, &scope.relay).await
    }

    async fn on_networks(&self, action: Action, mut request: Request) -> Result<Reply, Refusal> {
        let scope = self.scope();
        Ok(match action {
            Action::List => {
                let filters = Filters::of(&request)?;
                ok(networks::list(scope, request, filters).await?)
            }
            Action::Prune => ok(networks::prune(scope, Filters::of(&request)?).await?),
            Action::Remove(name) => {
                networks::remove(scope, &name).await.map(|()| empty_reply(StatusCode::NO_CONTENT))?
            }
            Action::Create => {
                let mut config = request.json().await?;
                let turns = networks::prepare(scope, &mut config).await?;
                let create = async move |all: Arc<Containers>, give_up| {
                    all.turns.take(&turns, &give_up).await?;
                    let created = all.scope.relay.ask(request.with_json(&config)).await?;
                    networks::claim_subnets(&all.scope, text(&created, "Id")).await.map(|()| created)
                };
                created(self.patiently(create).await?)
            }
            Action::On(name, _) if request.method == Method::GET => {
                request.path[1] = networks::real_name(scope, &name).await?;
                ok(networks::inspect(scope, request).await?)
            }
            Action::On(name, word) => {
                let mut config = request.json().await?;
                let container = containers::real_name(scope, text(&config, "Container")).await?;
                request.path[1] = networks::real_name(scope, &name).await?;
                if word == "connect" {
                    let [own_name, host_name] = containers::chosen_names(scope, &container).await?;
                    let (_, turns) =
                        networks::join(scope, &name, [&own_name, &host_name], field_mut(&mut config, "EndpointConfig"))
                            .await?;
                    self.patiently(async move |all, give_up| all.turns.take(&turns, &give_up).await).await?;
                }
                *field_mut(&mut config, "Container") = container.into();
                scope.relay.send(request.with_json(&config)).await?
            }
        })
    }

    async fn on_volumes(&self, action: Action, mut request: Request) -> Result<Reply, Refusal> {
        let scope = self.scope();
        let filters = Filters::of(&request)?;
        Ok(match action {
            Action::List => ok(volumes::list(scope, request, filters).await?),
            Action::Prune => ok(volumes::prune(scope, &request, filters).await?),
            Action::Remove(name) => {
                volumes::remove(scope, &name, request).await.map(|()| empty_reply(StatusCode::NO_CONTENT))?
            }
            Action::Create => {
                let config = request.json().await?;
                created(self.patiently(async |all, _| volumes::obtain(&all.scope, config).await).await?)
            }
            Action::On(name, _) => {
                request.path[1] = volumes::real_name(scope, &name).await?;
                scope.relay.send(request).await?
            }
        })
    }

    async fn on_images(&self, action: Action, mut request: Request) -> Result<Reply, Refusal> {
        let pins = &self.containers.pins;
        let filters = Filters::of(&request)?;
        Ok(match action {
            Action::List => ok(view::list(pins, request, filters).await?),
            Action::Prune => ok(removal::prune(pins, filters).await?),
            Action::Remove(name) => ok(removal::remove(pins, &name, request).await?),
            Action::On(name, word) if word == "json" => ok(view::inspect(pins, &name, request).await?),
            Action::On(name, word) if word == "push" => transfer::push(pins, &name, request, self.client).await?,
            Action::On(name, word) if word == "tag" => {
                making::tag(pins, &name, request).await.map(|()| empty_reply(StatusCode::CREATED))?
            }
            Action::On(name, word) if word == "history" => ok(view::history(pins, &name, request).await?),
            Action::On(name, word) => {
                request.path = ["images".into(), pins.resolve(&name).await?.1, word].into();
                pins.scope.relay.send(request).await?
            }
            Action::Create => unreachable!("that is a pull or an import"),
        })
    }

    async fn disk_usage(&self, request: Request) -> Result<Value, Refusal> {
        let scope = self.scope();
        let mut usage = scope.relay.ask(request).await?;
        let listed = |name| list(&usage, name).to_vec();
        let images = view::see(&self.containers.pins, listed("Images")).into_iter().filter(|image| !image.is_hidden());
        let seen = [
            ("Images", images.map(|image| image.show(image.listed.clone())).collect()),
            ("Containers", containers::part(scope, listed("Containers")).await?.0),
            ("Volumes", volumes::seen(scope, listed("Volumes")).await?),
        ];
        for (name, things) in seen {
            if usage[name].is_array() {
                usage[name] = things.into();
            }
        }
        Ok(usage)
    }
}
