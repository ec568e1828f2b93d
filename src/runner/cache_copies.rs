//! A pull request's cache starts as a copy of its base. `copy_cache.sh` makes it, on every runner.

use super::context::Context;
use crate::{
    base::show_size,
    model::{Events, Fault},
    plan::{Cache, Plan},
    shell::{Program, Shell, scripts},
    store::{JobCaches, reserve},
};

/// A cache, with the paths that it and its base have where the copy is made.
pub struct CacheCopy<'a> {
    pub cache: &'a Cache,
    pub own: String,
    pub base: String,
}

/// What `copy_cache.sh` says.
#[derive(Debug, PartialEq)]
pub enum CopyResult {
    /// The cache has files already, or the base has none.
    Kept,
    Copied,
    LacksProgram(String),
    LacksBytes(u64),
    Failed(String),
}

impl CacheCopy<'_> {
    pub fn program(&self, plan: &Plan) -> Program {
        let program = Program::new().set("own", &self.own).set("base", &self.base).set("run", &plan.run_id);
        program.set("reserve", reserve(&plan.config.limits) / 1024).then(scripts::CACHE_FILES).then(scripts::COPY_CACHE)
    }

    /// If the disk has no room for it, other pull requests' caches go first.
    pub async fn make(
        &self,
        machine: &dyn Shell,
        store: &dyn JobCaches,
        context: &Context,
    ) -> Result<CopyResult, Fault> {
        let program = self.program(&context.plan);
        let result = CopyResult::parse(&machine.ask(&program).await?);
        match result {
            CopyResult::LacksBytes(bytes) if store.evict_copies(bytes, &context.events).await => {
                Ok(CopyResult::parse(&machine.ask(&program).await?))
            }
            _ => Ok(result),
        }
    }
}

impl CopyResult {
    pub fn parse(stdout: &str) -> Self {
        let stdout = stdout.trim();
        match stdout.split_once(' ').unwrap_or((stdout, "")) {
            ("kept", _) => Self::Kept,
            ("copied", _) => Self::Copied,
            ("lacks", program) => Self::LacksProgram(program.into()),
            ("full", kib) => Self::LacksBytes(kib.parse::<u64>().unwrap_or_default() * 1024),
            ("failed", why) => Self::Failed(why.into()),
            _ => Self::Failed("the copy broke off".into()),
        }
    }

    /// A job is only slower without the copy, so no result is a fault.
    pub fn tell(&self, cache: &Cache, events: &Events) {
        let name = &cache.name;
        let why = match self {
            Self::Kept => return,
            Self::Copied => return events.note(format!("caches: {name} starts as a copy of the base branch's")),
            Self::LacksProgram(program) => format!("there is no `{program}` to copy it with"),
            Self::LacksBytes(bytes) => format!("its disk has {} too little room", show_size(*bytes)),
            Self::Failed(why) => why.clone(),
        };
        events.warn(format!("the cache {name} starts without the base branch's files: {why}"));
    }
}
