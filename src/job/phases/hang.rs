//! Before a timeout ends a script, this writes to its log what its processes were doing.

use std::time::Duration;

use futures::StreamExt;

use crate::{
    base::{raw, text::plain},
    job::active_job::ActiveJob,
    model::{Event, Events},
    runner::ExecContext,
    shell::{Chunk, Mark, Program, scripts},
};

/// A debugger may take minutes to read a large program's symbols, and cards wait meanwhile.
pub const TIME_LIMIT: Duration = Duration::from_secs(8);
const MAX_BYTES: usize = 1 << 20;
const MAX_LINES: usize = 1000;
const MAX_LINE_LENGTH: usize = 300;

/// `mark` is the script's, and `events` is where its log goes.
pub async fn explain(job: &ActiveJob, exec: &ExecContext, mark: Mark, events: &Events) {
    let own_mark = job.new_mark();
    let program = Program::new().set("mark", mark).set("own_mark", own_mark);
    let program = program.then(scripts::SET_MARK).then(scripts::MARKED).then(scripts::EXPLAIN_HANG);
    let mut stdout = Vec::new();
    let reading = async {
        let mut process = job.executor.shell(&exec.who, Some(own_mark)).await.ok()?.run(&program).await;
        while stdout.len() < MAX_BYTES {
            match process.output.next().await {
                Some(Chunk::Stdout(bytes)) => stdout.extend(bytes),
                Some(Chunk::Stderr(_)) => {}
                None => return Some(()),
            }
        }
        None
    };
    let is_complete = matches!(tokio::time::timeout(TIME_LIMIT, reading).await, Ok(Some(())));
    if !is_complete {
        // Half a line may be half a secret.
        stdout.truncate(memchr::memrchr(b'\n', &stdout).unwrap_or_default());
    }
    // Masking comes first, since a secret that is cut could not be found.
    let text = events.secrets.mask(&raw::to_text(&stdout));
    let shown = |line: &str| {
        plain(&line.replace('\t', "    ").replace('\r', " ").chars().take(MAX_LINE_LENGTH).collect::<String>())
    };
    let lines = Vec::from_iter(text.lines().take(MAX_LINES).map(shown));
    if !lines.is_empty() {
        events.send(Event::HangExplained { is_complete });
        events.send(Event::Output(
            lines.iter().map(|line| format!("  | {}\n", line.trim_end())).collect::<String>().into(),
        ));
    }
    if !is_complete {
        job.executor.stop(exec, own_mark, Duration::ZERO.into()).await.ok();
    }
}
