//! The job's container, with every value filled in.

use std::fmt::Debug;

use indexmap::IndexMap;
use serde::Serialize;

use super::{cards::DevicePlan, job_plan::Plan, params::variables};
use crate::{
    base::{Environment, FromText, Identifier, Invalid, Label, Origin, Subpath, raw},
    cards::Kind,
    lang::{
        docker_flags::RunOptions,
        expr::{Resolved, Scope, Words},
    },
    spec::{
        config::NamedRunner,
        job::{Build, Container, PullPolicy},
    },
};

const DEFAULT_WORKDIR: &str = "/workspace";
/// Collective operations fail in Docker's 64 MB. Memory is taken only as it is used.
const SHM_WITH_CARDS: &str = "--shm-size=16g";

#[derive(Debug, Clone, Default)]
pub struct ContainerPlan {
    /// For an image that is built, only a name to show.
    pub image: String,
    pub build: Option<BuildPlan>,
    pub pull: PullPolicy,
    /// Where the workspace is.
    pub workdir: String,
    /// As docker's `--user`, or `host`.
    pub user: Option<Resolved>,
    pub options: RunOptions,
    /// Variables from `options` that hold a secret. Phases get them, but the container does not,
    /// where `docker inspect` would show them.
    pub hidden_env: IndexMap<String, String>,
    /// What was asked for that a runner without containers leaves out.
    pub ignored: Vec<&'static str>,
}

#[derive(Debug, Clone, Serialize)]
pub struct BuildPlan {
    pub context: BuildContext,
    pub dockerfile: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub args: IndexMap<String, String>,
    pub replace: IndexMap<String, String>,
    /// The job's name. Builds of one job replace each other.
    #[serde(skip)]
    pub family: String,
}

#[derive(Debug, Clone)]
pub enum BuildContext {
    Directory(Origin),
    InSource(Label, Subpath),
}

impl BuildPlan {
    pub fn needs_sources(&self) -> bool {
        matches!(self.context, BuildContext::InSource(..))
    }
}

impl std::fmt::Display for BuildContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Directory(origin) => write!(f, "{origin}"),
            Self::InSource(name, path) => write!(f, "./{path} in the source {name}"),
        }
    }
}

impl Serialize for BuildContext {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl ContainerPlan {
    pub(super) fn new(
        plan: &Plan,
        runner: &NamedRunner,
        devices: Option<&DevicePlan>,
        scope: &Scope,
    ) -> Result<Self, Invalid> {
        let none = Container::default();
        let container = plan.job.container.as_ref().unwrap_or(&none);
        let scope = &scope.for_utf8();
        let (image, build) = image(plan, container, scope)?;
        let workdir = workspace_path(container, scope)?;
        let mut options = RunOptions::default();
        if let Some(devices) = devices {
            add_flags(&mut options, &devices.kind.options, scope, &plan.environment)?;
        }
        add_flags(&mut options, &container.options, scope, &plan.environment)?;
        add_flags(&mut options, &runner.config.options, scope, &plan.environment)?;
        options
            .extend(&Resolved::all_known(&plan.request.docker_options), &plan.environment)
            .map_err(|refusal| refusal.error)?;
        if let Some(devices) = devices {
            suit_cards(&mut options, &devices.kind)?;
        }
        let user_flag = options.uses_of("--user").last().and_then(|given| given.value.clone());
        // An engine must not see a secret, and cannot take what is not UTF-8.
        let must_hide = |_: &String, value: &mut Option<String>| {
            value.as_ref().is_some_and(|value| plan.secrets.appear_in(value) || !raw::is_utf8(value))
        };
        let hidden: IndexMap<_, _> =
            options.env.extract_if(.., must_hide).filter_map(|(name, value)| Some((name, value?))).collect();
        // Any other name could reach a phase only on a command line.
        for name in hidden.keys() {
            Identifier::from_text(name).map_err(|why| {
                Invalid::new(format!("a variable in `options` holds a secret or is not UTF-8, and {why}"))
            })?;
        }
        Ok(Self {
            image,
            build,
            ignored: Vec::new(),
            pull: scope.get(&container.pull)?.unwrap_or_default(),
            workdir,
            hidden_env: hidden,
            user: user_flag.or(scope.resolve_key(&container.user)?),
            options,
        })
    }

    /// For the `host` runner. `workdir` still says which paths mean the workspace.
    pub(super) fn for_host(plan: &Plan, scope: &Scope) -> Result<Self, Invalid> {
        let none = Container::default();
        let container = plan.job.container.as_ref().unwrap_or(&none);
        let asked = [
            ("the image", names_image(plan)),
            ("the `docker run` options", !container.options.0.is_empty() || !plan.request.docker_options.is_empty()),
            ("container.workdir", container.workdir.is_some()),
            ("users", container.user.is_some() || plan.job.phases.iter().any(|phase| phase.user.is_some())),
        ];
        let workdir = scope.get_text(&container.workdir)?.unwrap_or(DEFAULT_WORKDIR.into());
        let ignored = asked.into_iter().filter_map(|(what, is_asked)| is_asked.then_some(what)).collect();
        Ok(Self { workdir, ignored, ..Self::default() })
    }
}

pub(super) fn names_image(plan: &Plan) -> bool {
    plan.request.image.is_some()
        || plan.job.container.iter().any(|container| container.image.is_some() || container.build.is_some())
}

/// A job may have both keys, and an `image` that comes out empty to ask for the build.
fn image(plan: &Plan, container: &Container, scope: &Scope) -> Result<(String, Option<BuildPlan>), Invalid> {
    let image = match &plan.request.image {
        Some(image) => Some(Resolved::Known(image.clone())),
        None => scope.resolve_key(&container.image)?,
    };
    match (image, &container.build) {
        (Some(Resolved::Known(image)), _) if !is_image_name(&image) => {
            Err(Invalid::new(format!("`{image}` is not the name of an image")))
        }
        (Some(image), _) => Ok((plan.config.rewrite.apply(&image), None)),
        (None, Some(build)) => Ok(("jobrun-build".into(), Some(build_plan(plan, build, scope)?))),
        (None, None) => {
            let error = Invalid::new(format!("{} names no image", plan.job.origin));
            Err(error.help("set `container.image` or `container.build`, or give --image or --runner host"))
        }
    }
}

fn build_plan(plan: &Plan, build: &Build, scope: &Scope) -> Result<BuildPlan, Invalid> {
    let directory = scope.text(&build.context)?;
    let span = &build.context.span;
    let context = match &build.source {
        None => BuildContext::Directory(as_seen_now(plan, span.document.origin.beside(&directory))),
        Some(source) => {
            let directory = Subpath::from_text(&directory).map_err(|why| span.error(why))?;
            BuildContext::InSource(source.value.clone(), directory)
        }
    };
    if let BuildContext::Directory(Origin::Disk(path)) = &context
        && !scope.waits_for(&build.context)
        && !plan.environment.is_directory(path).unwrap_or(false)
    {
        return Err(span.error(format!("there is no directory {}", path.display())));
    }
    let args = variables(&build.args, scope)?;
    if let Some((name, _)) = args.iter().find(|(_, value)| plan.secrets.appear_in(value)) {
        return Err(build.args[name.as_str()].span.error("this holds a secret, which the image's history would keep"));
    }
    let dockerfile = scope.get_text(&build.dockerfile)?.unwrap_or("Dockerfile".into());
    let replace = build.replace.iter().map(|(old, new)| Ok(scope.optional_text(new)?.map(|new| (old.clone(), new))));
    let replace = replace.filter_map(Result::transpose).collect::<Result<_, Invalid>>()?;
    let target = scope.get_text(&build.target)?;
    Ok(BuildPlan { context, dockerfile, target, args, replace, family: plan.job.name.clone() })
}

/// A rerun may have another working directory than the first run. A path within that one moves with it.
fn as_seen_now(plan: &Plan, origin: Origin) -> Origin {
    if let (Origin::Disk(path), Some(rerun)) = (&origin, &plan.request.rerun)
        && let Ok(inside) = path.strip_prefix(&rerun.working_directory)
    {
        return Origin::Disk(plan.environment.working_directory.join(inside));
    }
    origin
}

fn workspace_path(container: &Container, scope: &Scope) -> Result<String, Invalid> {
    let (Some(written), Some(path)) = (&container.workdir, scope.resolve_key(&container.workdir)?) else {
        return Ok(DEFAULT_WORKDIR.into());
    };
    let trimmed = path.trim_end_matches('/');
    if !trimmed.starts_with('/') && !path.starts_pending() {
        return Err(written.span.error("the workspace must be at an absolute path other than /"));
    }
    Ok(trimmed.to_owned())
}

fn is_image_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    !text.is_empty() && !text.contains("..") && text.chars().all(is_allowed)
}

/// The flag that would give an unprivileged container cards beside its leased ones, if there is one.
fn flag_with_cards(options: &RunOptions, kind: &Kind) -> Option<String> {
    let host = &options.host;
    let gpus = options.uses_of("--gpus").next().map(|_| "--gpus".to_owned());
    let nodes = host.devices.iter().map(|device| &device.path_on_host).filter(|path| kind.has_cards_in(path));
    let is_of_kind = |id: &&String| id.split('=').next() == kind.cdi.as_deref();
    let by_cdi = host.device_requests.iter().flat_map(|request| &request.device_ids).filter(is_of_kind);
    let allows_all = |rule: &&String| rule.starts_with('a') || rule.starts_with("c *:");
    let rule = host.device_cgroup_rules.iter().find(allows_all).map(|rule| format!("--device-cgroup-rule '{rule}'"));
    gpus.or(nodes.chain(by_cdi).next().map(|device| format!("--device {device}"))).or(rule)
}

fn suit_cards(options: &mut RunOptions, kind: &Kind) -> Result<(), Invalid> {
    if let Some(flag) = flag_with_cards(options, kind).filter(|_| !options.host.privileged) {
        let error = Invalid::new(format!("{flag} would give the container cards that it has not leased"));
        return Err(error.help("drop it: `devices` asks the engine for the right ones"));
    }
    let is_set = options.host.shm_size > 0 || !["", "private", "shareable"].contains(&options.host.ipc_mode.as_str());
    if !is_set && !options.mount_points().any(|point| point == "/dev" || point == "/dev/shm") {
        options.extend_checked(&[SHM_WITH_CARDS.into()]);
    }
    Ok(())
}

fn add_flags(options: &mut RunOptions, words: &Words, scope: &Scope, environment: &Environment) -> Result<(), Invalid> {
    options.extend(&scope.words(words)?, environment).map_err(|refusal| {
        let mut places = words.0.iter().map(|word| word.span.narrowed_to(&refusal.word));
        match places.clone().find(|place| place.bytes.len() == refusal.word.len()).or(places.next()) {
            Some(place) => refusal.error.or_at(&place),
            None => refusal.error,
        }
    })
}
