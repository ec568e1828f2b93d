//! What one machine can tell of the others that share its home. It never locks or writes in their parts.

use std::path::PathBuf;

use super::{
    home::{Home, runs_in},
    parts::Parts,
};

impl Home {
    /// The runs of all machines that have a work directory, alive or not.
    pub fn working_anywhere(&self) -> Vec<String> {
        let elsewhere = self.others_work().into_iter().flat_map(|(_, work)| runs_in(work));
        self.working().into_iter().chain(elsewhere).collect()
    }

    pub(super) fn is_shared(&self) -> bool {
        !self.others_work().is_empty()
    }

    /// For each other machine: its part, and where its work directories are.
    fn others_work(&self) -> Vec<(u32, PathBuf)> {
        let parts = Parts::of_directory(&self.state);
        let others = parts.numbers().into_iter().filter(|part| *part != self.parts.state);
        others.map(|part| (part, parts.directory(part).join("work"))).collect()
    }

    /// The name of the machine that has this part, unless it is this one.
    pub(super) fn other_machine(&self, part: u32) -> Option<String> {
        let owner = (part != self.parts.state).then(|| Parts::of_directory(&self.state).owner(part))??;
        Some(owner.hostname().to_owned())
    }

    /// The name of the other machine on which a run is in progress, if there is one.
    pub fn running_elsewhere(&self, run: &str) -> Option<String> {
        let (part, _) = self.others_work().into_iter().find(|(_, work)| work.join(run).exists())?;
        let owner = Parts::of_directory(&self.state).owner(part)?;
        owner.is_active().then(|| owner.hostname().to_owned())
    }

    /// The caches of machines that are gone, each with the machine's name. Part 0 stays for the next new machine.
    pub fn abandoned_caches(&self) -> Vec<(String, PathBuf)> {
        let parts = Parts::of_directory(&self.cache);
        let gone = parts.owners().into_iter().filter(|owner| owner.part != 0 && owner.is_abandoned());
        gone.map(|owner| (owner.hostname().to_owned(), parts.directory(owner.part))).collect()
    }
}
