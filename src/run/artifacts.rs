//! Collects artifacts.
//!
//! They are read by a shell where the job ran and arrive as plain bytes, so jobrun never opens a
//! path that the job chose, and only ever creates regular files.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use futures::StreamExt;
use globset::Glob;
use tempfile::NamedTempFile;
use tokio::time::{Instant, timeout_at};

use super::{attempt::Attempt, matching::Match};
use crate::{
    model::{
        clock::Grace,
        event::Event,
        outcome::{Fault, FaultKind, Outcome},
    },
    plan::patterns,
    runner::{AfterRelease, Chunk, ExecUser},
    scripts::{self, Fence, Piece, Program},
};

/// How long cards may wait for artifacts, where giving them back first would take a new container.
const QUICK_COLLECTION: Duration = Duration::from_millis(1200);

fn broke_off() -> Fault {
    FaultKind::Engine.because("the transfer of artifacts broke off")
}

impl Attempt<'_> {
    /// Gives the cards back, and collects the test reports and artifacts. Cards do not wait for large ones.
    pub async fn finish(&self) -> Result<(), Outcome> {
        // The artifacts are worth trying for even if this fails.
        let give_back = async |after| self.give_cards_back(after, Grace::ARTIFACTS).await.ok();
        // A pattern may name the cards, so it is read while they are held.
        let patterns = patterns(&self.run.plan.job.artifacts, &self.scope())?;
        if !self.supply().is_some_and(|supply| supply.is_slow_to_keep_files())
            || self.leased().is_empty()
            || self.run.cancel.outcome().is_some()
        {
            give_back(AfterRelease::ReadFiles).await;
            return self.collect(&patterns).await;
        }
        let deadline = Instant::now() + QUICK_COLLECTION;
        let Ok(found) = timeout_at(deadline, self.find_artifacts(&patterns)).await else {
            give_back(AfterRelease::ReadFiles).await;
            return self.collect(&patterns).await;
        };
        let artifacts = found?;
        if let Ok(saved) = timeout_at(deadline, self.save_artifacts(&artifacts)).await {
            give_back(AfterRelease::Nothing).await;
            return saved;
        }

        let needs_memory = artifacts.iter().any(|artifact| self.is_in_memory(artifact));
        give_back(if needs_memory { AfterRelease::ReadFiles } else { AfterRelease::ReadFilesOnDisk }).await;
        self.save_artifacts(&artifacts).await
    }

    fn is_in_memory(&self, artifact: &Match) -> bool {
        let paths = [Path::new(&artifact.source), Path::new(&artifact.real_path)];
        self.site.memory_folders().any(|folder| paths.iter().any(|path| path.starts_with(folder)))
    }

    async fn collect(&self, patterns: &[Glob]) -> Result<(), Outcome> {
        let artifacts = self.find_artifacts(patterns).await?;
        self.save_artifacts(&artifacts).await
    }

    /// Also reads the test reports.
    async fn find_artifacts(&self, patterns: &[Glob]) -> Result<Vec<Match>, Outcome> {
        let has_reports = !self.run.plan.job.junit.is_empty();
        self.allow(Grace::ARTIFACTS).await;
        if has_reports && let Err(trouble) = self.guarded(Grace::ARTIFACTS, self.read_test_reports()).await {
            self.run.events.warn(format!("the test reports are left out: {}", trouble.reason().unwrap_or_default()));
        }
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        self.guarded(Grace::ARTIFACTS, async { Ok(self.find("artifacts", patterns).await?) }).await
    }

    async fn save_artifacts(&self, artifacts: &[Match]) -> Result<(), Outcome> {
        if artifacts.is_empty() {
            return Ok(());
        }
        self.guarded(Grace::ARTIFACTS, async { Ok(self.transfer(artifacts).await?) }).await
    }

    async fn transfer(&self, artifacts: &[Match]) -> Result<(), Fault> {
        // An earlier attempt's artifacts must be out of the way.
        self.run.events.flush().await;
        let mut fence = Fence::random();
        let program = Program::new().set("fence", fence.word());
        let program =
            program.list("paths", artifacts.iter().map(|artifact| &artifact.source)).then(scripts::SEND_FILES);
        let mut process = self.executor.spawn(&ExecUser::Privileged, &program).await?;
        let mut writer = ArtifactWriter { attempt: self, waiting: artifacts, file: None, code: None };
        while !writer.waiting.is_empty() {
            if let Chunk::Stdout(bytes) = process.output.next().await.ok_or_else(broke_off)? {
                let mut taken = Ok(());
                fence.push(&bytes, |piece| {
                    taken = std::mem::replace(&mut taken, Ok(())).and_then(|()| writer.take(piece))
                });
                taken.map_err(|error| {
                    FaultKind::Disk.io(format!("cannot save an artifact in {}", self.run.artifacts.display()), &error)
                })?;
            }
        }
        Ok(())
    }
}

/// Receives each file's content, and then the exit code of reading it.
struct ArtifactWriter<'a> {
    attempt: &'a Attempt<'a>,
    waiting: &'a [Match],
    file: Option<NamedTempFile<File>>,
    /// Present once the content has ended.
    code: Option<Vec<u8>>,
}

impl ArtifactWriter<'_> {
    fn take(&mut self, piece: Piece) -> io::Result<()> {
        let (run, Some(artifact)) = (self.attempt.run, self.waiting.first()) else { return Ok(()) };
        let file = match self.file.take() {
            Some(file) => file,
            None => fs::create_dir_all(&run.artifacts).and_then(|()| NamedTempFile::new_in(&run.artifacts))?,
        };
        match (piece, &mut self.code) {
            (Piece::Bytes(bytes), None) => file.as_file().write_all(bytes)?,
            (Piece::Bytes(bytes), Some(code)) => code.extend_from_slice(bytes),
            (Piece::Marker, None) => self.code = Some(Vec::new()),
            (Piece::Marker, Some(code)) => {
                if code == b"0" {
                    let target = run.artifacts.join(&artifact.name);
                    fs::create_dir_all(target.parent().unwrap_or(&target))?;
                    file.as_file().set_permissions(fs::Permissions::from_mode(if artifact.executable {
                        0o755
                    } else {
                        0o644
                    }))?;
                    file.persist(target)?;
                    run.events.send(Event::ArtifactSaved { name: artifact.name.display().to_string() });
                } else {
                    let why = if code == b"127" { "the image has no `cat`" } else { "it cannot be read" };
                    run.events.warn(format!("the artifact {} is left out: {why}", artifact.name.display()));
                }
                (self.code, self.waiting) = (None, &self.waiting[1..]);
                return Ok(());
            }
        }
        self.file = Some(file);
        Ok(())
    }
}
