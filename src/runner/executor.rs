//! Runs programs in the place where a job has been started.

use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;

use super::process::{Process, Terminal};
use crate::{
    base::{
        from_text::FromText,
        names::{Identifier, Label},
    },
    model::outcome::Fault,
    plan::Site,
    scripts::{self, Identity, Mark, Program, Stopping},
};

#[async_trait]
pub trait Executor: Send + Sync {
    /// Where the job sees its workspace.
    fn workspace(&self) -> &str;

    /// Whether a path, as the job sees it and with no link in it, is a file of the host.
    fn is_host_path(&self, path: &str) -> bool;

    /// Makes the workspace and the caches writable for a user (by default the job's).
    async fn exec_context(&self, user: Option<&str>) -> Result<ExecContext, Fault>;

    /// Starts a POSIX shell that waits for its program on stdin.
    async fn shell(&self, who: &ExecUser) -> Result<Process, Fault>;

    /// Runs a script file with the context's `sh`, on a terminal.
    async fn terminal(&self, exec: &ExecContext, script: &str) -> Result<Terminal, Fault>;

    /// Sends TERM to the processes with `mark`, and later KILL. Returns once they are gone.
    async fn stop(&self, exec: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault>;

    /// Claims the block of ports that begins here, against runs that jobrun cannot see on its own machine.
    ///
    /// Returns false if one of them has it.
    async fn claim_ports(&self, _first: u16) -> Result<bool, Fault> {
        Ok(true)
    }

    /// The job ends by itself after this long, even if jobrun hangs. A later call replaces it.
    async fn set_deadline(&self, from_now: Duration);
}

impl dyn Executor {
    pub async fn spawn(&self, who: &ExecUser, program: &Program) -> Result<Process, Fault> {
        Ok(self.shell(who).await?.run(program).await)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ExecUser {
    /// A user in the runner's own terms; none is the job's.
    Named(Option<String>),
    /// Whoever is best able to read the job's files.
    Privileged,
}

/// What a phase needs to know of where, and as whom, it runs.
#[derive(Debug, Clone)]
pub struct ExecContext {
    pub who: ExecUser,
    pub uid: u32,
    pub workspace: String,
    /// Where phases start, unless they say otherwise.
    pub workdir: String,
    /// A folder for scripts and the four files.
    pub control: String,
    pub sh: String,
    pub bash: Option<String>,
    pub caches: Vec<(Label, String)>,
    /// The runner's own variables, weaker than all of the job's.
    pub env: IndexMap<String, String>,
    /// Whether the job's processes have a cgroup to themselves, whose kills for memory are theirs.
    pub own_cgroup: bool,
}

impl ExecContext {
    /// `image_env` is the image's `ENV`, as far as it is known.
    pub fn in_container(
        site: &Site,
        image_env: &[String],
        user: Option<String>,
        identity: &Identity,
        sh: &str,
    ) -> Self {
        let plan = &site.container;
        let of_image = image_env.iter().filter_map(|pair| pair.split_once('='));
        let of_image = of_image.filter(|(name, _)| !plan.options.env.contains_key(*name));
        let of_options = plan.options.env.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
        // The container has these, but its shell may not pass them on.
        let unusual = of_image.chain(of_options).filter(|(name, _)| Identifier::from_text(name).is_err());
        Self {
            who: ExecUser::Named(user),
            uid: identity.uid,
            workspace: plan.workdir.clone(),
            workdir: plan.options.workdir.clone().unwrap_or(plan.workdir.clone()),
            control: scripts::CONTROL.into(),
            sh: sh.into(),
            bash: identity.bash.clone(),
            caches: site.caches.iter().map(|cache| (cache.name.clone(), cache.path.clone())).collect(),
            env: unusual.map(|(name, value)| (name.into(), value.into())).chain(plan.hidden_env.clone()).collect(),
            own_cgroup: true,
        }
    }
}

/// The line that gives a keeper its deadline. It counts whole seconds, and must not end the job early.
pub fn deadline_line(from_now: Duration) -> String {
    (from_now.as_secs() + 1).to_string()
}
