//! Hands a passed job's files on: all of its exports, or none.

use std::{
    io::{self, Write},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use super::active_job::ActiveJob;
use crate::{
    base::blocking,
    model::{Event, ExportResult, FaultKind, Grace, Outcome},
    plan::{ExportPlan, Plan},
    runner::Executor,
    shell::{Program, scripts},
    store::{
        exports::{
            self, ExportJournal, Mark,
            destination::{Author, Destination, StoreError},
        },
        s3::{self, PART_BYTES},
    },
};

const BATCHES_AHEAD: usize = 4;
/// If a store needs longer to remove what was staged or kept, the watchdog sees to it.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Exporter<'a> {
    pub job: &'a ActiveJob,
    pub journal: ExportJournal,
}

struct Staged<'a> {
    plan: &'a ExportPlan,
    destination: Box<dyn Destination>,
    result: ExportResult,
}

impl Exporter<'_> {
    pub async fn export(&self, plans: &[ExportPlan]) -> Result<(), Outcome> {
        let ActiveJob { events, interrupts, .. } = self.job;
        if plans.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let grace = Grace { cancel: Duration::ZERO, ..Grace::ARTIFACTS };
        self.job.renew_deadline(grace).await;
        let mut published = interrupts.guard(grace, self.stage_and_publish(plans)).await;
        // No interruption may come between this and the verdict.
        if published.is_ok()
            && let Err(error) = self.journal.make_final().await
        {
            published = Err(FaultKind::Disk.io("cannot write in jobrun's home", &error).into());
        }
        // After a cancel there is no time for it, and the watchdog does it.
        if !interrupts.is_cancelled() {
            self.settle().await;
        }
        for Staged { plan, result, destination } in published? {
            if let Some(warning) = destination.warning() {
                events.warn(format!("export {}: {warning}", plan.name));
            }
            events.send(Event::Exported { name: plan.name.to_string(), result, took: began.elapsed() });
        }
        Ok(())
    }

    async fn settle(&self) {
        let ActiveJob { plan, events, .. } = self.job;
        match timeout(SETTLING, self.journal.settle(&plan.environment, plan.config.limits.idle)).await {
            Ok(Ok(renamed)) => renamed.iter().for_each(|file| events.warn(file.to_string())),
            Ok(Err(why)) => events.warn(format!("an unfinished export was not removed yet: {why}")),
            Err(_) => {}
        }
    }

    async fn stage_and_publish<'p>(&self, plans: &'p [ExportPlan]) -> Result<Vec<Staged<'p>>, Outcome> {
        let mut staged = Vec::new();
        for plan in plans {
            staged.extend(self.stage(plan).await.map_err(|outcome| named(plan, outcome))?);
        }
        let count = staged.len();
        for (index, Staged { plan, destination, .. }) in staged.iter_mut().enumerate() {
            let published = destination.publish(index + 1 < count, &self.journal).await;
            published.map_err(|error| named(plan, not_stored(plan, error)))?;
        }
        Ok(staged)
    }

    /// None if a branch's run has exported the same commit already.
    async fn stage<'p>(&self, export: &'p ExportPlan) -> Result<Option<Staged<'p>>, Outcome> {
        let ActiveJob { plan, events, executor, .. } = self.job;
        events.send(Event::Exporting { name: export.name.to_string(), to: export.to.clone() });
        let destination = exports::destination(&export.to, author(export, plan), plan.s3_access()).await;
        let mut destination = destination.map_err(|error| not_stored(export, error))?;

        let (batch_sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let (part_sender, mut parts) = mpsc::channel(1);
        let trailer = Mark::bytes_for(export.marked_for);
        let (packed, compressed, stored) = tokio::join!(
            pack(&**executor, &export.paths, batch_sender),
            blocking(move || compress(batches, &trailer, part_sender)),
            destination.stage(stream::poll_fn(move |context| parts.poll_recv(context)).boxed(), &self.journal),
        );
        if stored.as_ref().is_err_and(|error| is_made_already(error, export, plan)) {
            events.warn(format!(
                "export {}: a branch's run has made {} already, so that is kept",
                export.name, export.to
            ));
            return Ok(None);
        }
        packed?;
        stored.map_err(|error| not_stored(export, error))?;
        let compressed = compressed.map_err(|error| FaultKind::Export.io("cannot compress it", &error))?;
        let result = ExportResult { url: export.to.clone(), size: compressed.size, sha256: compressed.sha256 };
        Ok(Some(Staged { plan: export, destination, result }))
    }
}

/// So that a wrong bucket or wrong keys show before the build, and not after it.
pub async fn try_stores(exports: &[ExportPlan], plan: &Plan, journal: &ExportJournal) -> Result<(), Outcome> {
    for export in exports.iter().filter(|export| s3::is_url(&export.to)) {
        match exports::try_store(&export.to, author(export, plan), plan.s3_access(), journal).await {
            Err(error) if !is_made_already(&error, export, plan) => {
                return Err(named(export, not_stored(export, error)));
            }
            _ => {}
        }
    }
    Ok(())
}

fn author(export: &ExportPlan, plan: &Plan) -> Author {
    Author { run: plan.run_id.clone(), pull_request: export.marked_for }
}

/// Whether a branch's run has exported this very commit.
fn is_made_already(error: &StoreError, export: &ExportPlan, plan: &Plan) -> bool {
    matches!(error, StoreError::Protected) && plan.change.sha.as_ref().is_some_and(|sha| export.to.contains(&**sha))
}

fn named(export: &ExportPlan, outcome: Outcome) -> Outcome {
    outcome.map_reason(|why| format!("export {}: {why}", export.name))
}

fn not_stored(export: &ExportPlan, error: StoreError) -> Outcome {
    let why = match error {
        StoreError::Failed(fault) => fault.reason,
        StoreError::Protected => "a pull request's run may not replace what branches read; put ${{ sha }} into `to`, \
            or set `pull_requests_may_overwrite`"
            .into(),
    };
    FaultKind::Export.because(format!("cannot store {}: {why}", export.to)).into()
}

const BATCH_BYTES: usize = 1 << 20;

/// Sends the tar in batches. It stops early, and without an error, if nobody takes them any more.
pub async fn pack(
    executor: &(dyn Executor + 'static),
    patterns: &[String],
    batches: mpsc::Sender<Vec<u8>>,
) -> Result<(), Outcome> {
    let program = Program::new().set("directory", executor.workspace()).list("patterns", patterns);
    let mut reply = executor.ask(program.then(scripts::PACK_EXPORT)).await?;
    let broke_off = |_| FaultKind::Engine.because("the transfer broke off");
    let mut batch = Vec::new();
    while let Some(bytes) = reply.bytes().await.map_err(broke_off)? {
        batch.extend(bytes);
        if batch.len() >= BATCH_BYTES && batches.send(std::mem::take(&mut batch)).await.is_err() {
            return Ok(());
        }
    }
    batches.send(batch).await.ok();
    check_ending(&reply.text().await.map_err(broke_off)?)
}

/// Reads what `pack_export.sh` says after the tar.
fn check_ending(ending: &str) -> Result<(), Outcome> {
    let (how, detail) = ending.split_once(' ').unwrap_or_default();
    Err(match how {
        "0" => return Ok(()),
        "no-tar" => FaultKind::Image.because("an export needs `tar` where the job runs, and there is none").into(),
        "missing" => Outcome::failed(format!("nothing matches {detail}")),
        "outside" => Outcome::failed(format!("{detail} is behind a link that leads out of the workspace")),
        code => Outcome::failed(format!("tar exited with {code}: {}", detail.lines().next().unwrap_or_default())),
    })
}

/// The fastest of the usual levels. An export is read a few times, and a card machine may be waiting for it.
const LEVEL: i32 = 1;
/// Each thread takes some megabytes, and more than these outrun the engine anyway.
const MAX_THREADS: usize = 4;

pub struct Compressed {
    pub size: u64,
    pub sha256: String,
}

/// Blocks until `input` ends. It fails if nobody takes the parts any more.
pub fn compress(
    mut input: mpsc::Receiver<Vec<u8>>,
    trailer: &[u8],
    parts: mpsc::Sender<Bytes>,
) -> io::Result<Compressed> {
    let mut encoder =
        zstd::Encoder::new(PartWriter { parts, open: Vec::new(), hasher: Sha256::new(), size: 0 }, LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.multithread(std::thread::available_parallelism()?.get().min(MAX_THREADS) as u32)?;
    while let Some(batch) = input.blocking_recv() {
        encoder.write_all(&batch)?;
    }
    let mut writer = encoder.finish()?;
    writer.write_all(trailer)?;
    writer.send_part()?;
    Ok(Compressed { size: writer.size, sha256: hex::encode(writer.hasher.finalize()) })
}

struct PartWriter {
    parts: mpsc::Sender<Bytes>,
    open: Vec<u8>,
    hasher: Sha256,
    size: u64,
}

impl PartWriter {
    fn send_part(&mut self) -> io::Result<()> {
        let part = std::mem::replace(&mut self.open, Vec::with_capacity(PART_BYTES));
        self.parts.blocking_send(part.into()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.open.len() == PART_BYTES {
            self.send_part()?;
        }
        let taken = &bytes[..bytes.len().min(PART_BYTES - self.open.len())];
        self.open.extend_from_slice(taken);
        self.hasher.update(taken);
        self.size += taken.len() as u64;
        Ok(taken.len())
    }

    /// Only the last part may be short, so there is nothing to do before the end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
