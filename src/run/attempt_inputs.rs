//! Finds out what an attempt is about to test, once its job has been started.

use std::path::PathBuf;

use super::Run;
use crate::{
    base::blocking::blocking,
    model::{
        outcome::{Fault, FaultKind},
        result::Tested,
    },
    plan::{Beginning, CodePart, CommitMatch, Digester, Inputs, Site},
    runner::StartedJob,
    source::Layer,
    spec::config::NamedRunner,
    store::home::digest_key,
};

pub struct AttemptInputs {
    pub inputs: Inputs,
    pub commit: CommitMatch,
    pub tested: Tested,
    pub digester: Digester,
}

impl AttemptInputs {
    /// Fails if the run is a rerun, and they are not those of the run that it repeats.
    pub async fn find(
        run: &Run,
        named: &NamedRunner,
        site: &Site,
        started: &StartedJob,
        layers: &[Layer],
    ) -> Result<Self, Fault> {
        let plan = &*run.plan;
        let runner = &named.name;
        let part = |layer: &Layer| CodePart {
            title: format!("the source {}", layer.name),
            digest: Some(layer.digest.clone()),
            version: layer.version.clone(),
            into: Some(layer.into.clone()),
        };
        let mut code = Vec::from_iter(layers.iter().map(part));
        let inputs = Inputs::of(plan).with_site(plan, site, runner, &started.image, &code);
        plan.check_is_same(&inputs).map_err(|error| FaultKind::Request.because(error.to_string()))?;
        // Without a container, such a link leads to files that nothing keeps track of.
        for (part, _) in code.iter_mut().zip(layers).filter(|(_, layer)| layer.links_out && !started.host.container) {
            part.digest = None;
        }
        code.extend(run.sources.mounted_code(mounted_folders(site)).await);

        let home = run.home.clone();
        let key = blocking(move || digest_key(&home)).await;
        let digester =
            Digester::new(plan, key.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))?);
        let commit = CommitMatch::of(plan, named, site, &code);
        let beginning =
            Beginning { plan, site, runner, host: &started.host, inputs: &inputs, code: &code, commit: &commit };
        let wants_reuse = plan.request.skip_passed || plan.request.rerun.iter().any(|rerun| !rerun.phases.is_empty());
        if wants_reuse && !beginning.is_code_known() {
            run.events.note(
                "all items run, since the code is not known to be the same; put it into `sources`, or give --sha",
            );
        }
        Ok(Self { tested: beginning.tested(&digester), inputs, commit, digester })
    }
}

fn mounted_folders(site: &Site) -> Vec<PathBuf> {
    let host = &site.container.options.host;
    let binds = host.binds.iter().filter_map(|bind| bind.split(':').next());
    let mounts = host.mounts.iter().map(|mount| mount.source.as_str());
    binds.chain(mounts).filter(|source| source.starts_with('/')).map(PathBuf::from).collect()
}
