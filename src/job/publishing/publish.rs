//! Publishes a run that has its verdict.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, time::Duration};

use crate::{
    base::blocking,
    job::job_run::JobRun,
    model::{Event, Outcome, RunResult, Status},
    plan::{ShellMode, rerun_command},
    report::{LogPiece, PageLog, RunPage, page},
    run::RunEnd,
    spec::config::PublishConfig,
    store::{
        published::{self, PublishedRun, Site, Topic},
        record::{Record, to_json},
    },
};

/// A browser can show this much text, and a store takes it in one request.
const LOG_PIECE_BYTES: u64 = 16 << 20;

/// If the run gets a link, `end` then has the command that repeats it from there.
pub async fn publish(run: &JobRun, end: &mut RunEnd) {
    let Some(config) = run.config.publish.as_ref().filter(|_| is_worth_publishing(run, &end.outcome)) else { return };
    let link = config.link(&run.id);
    let preview = run.preview(&end.outcome).await;
    let rerun_command = end.rerun_command.as_ref().map(|_| rerun_command(&run.plan, &preview, link.as_deref()));
    let command = end.repeat_command.clone();
    let result = RunResult { link: link.clone(), command, rerun_command: rerun_command.clone(), ..preview };
    let published = run.until_after_cancel(Duration::ZERO, Box::pin(put_run(run, config, result))).await;
    match published.unwrap_or(Err("it was cancelled".into())) {
        Ok(()) => {
            end.rerun_command = rerun_command;
            link.into_iter().for_each(|link| run.events.send(Event::Published { link }));
        }
        Err(why) => run.events.warn(format!("the run was not published to {}: {why}", config.to)),
    }
}

fn is_worth_publishing(run: &JobRun, outcome: &Outcome) -> bool {
    let plan = &run.plan;
    let has_tested = outcome.status() != Status::Skipped && !plan.request.gate && plan.request.shell != ShellMode::Only;
    // A run that was cancelled must end at once. A job from elsewhere must not put its words, or what it has found here, before others.
    has_tested && outcome.status() != Status::Cancelled && !plan.is_foreign()
}

async fn put_run(run: &JobRun, config: &PublishConfig, result: RunResult) -> Result<(), String> {
    let site = Site::open(&config.to, run.plan.s3_access()).await?;
    let record = Record { directory: run.home.record(&run.id) };
    let summary = run.prepare_for_readers().await.map_err(unreadable)?;
    let pieces = put_log(&site, &run.id, &record.log()).await?;
    let ended = EndedRun { record, result: result.clone(), summary, host: run.environment.account.hostname.clone() };
    for (name, content) in blocking(move || ended.files(pieces)).await.map_err(unreadable)? {
        site.put(&format!("{}/{name}", run.id), content.into()).await?;
    }
    if let Some(topic) = Topic::of(&result)
        && let Err(why) = topic.add(&site, &result).await
    {
        run.events.warn(format!("other machines will not find this run in {}: {why}", config.to));
    }
    Ok(())
}

fn unreadable(error: io::Error) -> String {
    format!("cannot read its record: {error}")
}

async fn put_log(site: &Site, run: &str, log: &Path) -> Result<Vec<LogPiece>, String> {
    let mut pieces = Vec::new();
    let mut start = 0;
    loop {
        let log = log.to_owned();
        let text = blocking(move || piece_at(&log, start)).await.map_err(unreadable)?;
        if text.is_empty() {
            return Ok(pieces);
        }
        let piece = LogPiece { name: published::log_piece(pieces.len() + 1), bytes: start..start + text.len() as u64 };
        site.put(&format!("{run}/{}", piece.name), text.into()).await?;
        start = piece.bytes.end;
        pieces.push(piece);
    }
}

/// It ends with a whole line, unless that is very long.
fn piece_at(log: &Path, start: u64) -> io::Result<Vec<u8>> {
    let log = File::open(log)?;
    let rest = log.metadata()?.len().saturating_sub(start);
    let mut text = vec![0; rest.min(LOG_PIECE_BYTES) as usize];
    log.read_exact_at(&mut text, start)?;
    if rest > LOG_PIECE_BYTES
        && let Some(end) = memchr::memrchr(b'\n', &text).filter(|end| *end > text.len() / 2)
    {
        text.truncate(end + 1);
    }
    Ok(text)
}

struct EndedRun {
    record: Record,
    result: RunResult,
    summary: String,
    host: String,
}

impl EndedRun {
    /// Those beside the log, in the order in which they are written.
    fn files(self, pieces: Vec<LogPiece>) -> io::Result<[(&'static str, Vec<u8>); 3]> {
        let Self { record, result, summary, host } = self;
        let log = PageLog { pieces, ..PageLog::at(&record.log()) };
        let page = page(&RunPage { result: &result, is_running: false, summary: &summary, log })?;
        let request = match result.rerun_command {
            Some(_) => Some(serde_json::from_slice(&record.request()?)?),
            None => None,
        };
        Ok([
            (published::RESULT, to_json(&result)),
            (published::RUN, serde_json::to_vec(&PublishedRun::new(result, request, host))?),
            (published::PAGE, page.into_bytes()),
        ])
    }
}
