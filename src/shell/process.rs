//! A program that runs where the job does.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::program::Program;
use crate::base::raw;

/// How often something is sent on a connection that must stay open. A proxy may close a silent one after 20 s.
pub const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub enum Chunk {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// A running program. Dropping both halves closes its stdin.
pub struct Process {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// An end says nothing of success: a program must print that it is done.
    pub output: BoxStream<'static, Chunk>,
    /// The exit code, for when the output ended early. None if the runner cannot tell.
    pub exit_code: BoxFuture<'static, Option<u8>>,
}

impl Process {
    /// Gives a waiting shell its program. One that did not start says why in its output.
    pub async fn run(mut self, program: &Program) -> Self {
        if self.stdin.write_all(&raw::from_text(&program.text())).await.is_ok() {
            self.stdin.flush().await.ok();
        }
        self
    }

    /// The next piece of output. While none comes, spaces go to stdin to keep the connection open, so
    /// the program may read only whole lines there. Dropping this future loses no output.
    pub async fn next_chunk(&mut self) -> Option<Chunk> {
        loop {
            if let Ok(chunk) = timeout(KEEP_ALIVE, self.output.next()).await {
                return chunk;
            }
            // A write that has to wait must not hold up the output.
            let writing = async { self.stdin.write_all(b" ").await.and(self.stdin.flush().await) };
            timeout(Duration::from_millis(100), writing).await.ok();
        }
    }

    /// All of stdout and stderr of a program that says little.
    pub async fn finish(mut self) -> (String, String) {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        while let Some(chunk) = self.next_chunk().await {
            match chunk {
                Chunk::Stdout(bytes) => stdout.extend(bytes),
                Chunk::Stderr(bytes) => stderr.extend(bytes),
            }
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        (text(&stdout), text(&stderr))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A program on a pseudo-terminal.
pub struct Terminal {
    pub process: Process,
    pub resize: Box<dyn Fn(WindowSize) -> BoxFuture<'static, ()> + Send + Sync>,
}

/// The first line on stdout. If none comes, the error is the last on stderr: warnings come first, and the cause last.
pub async fn first_line(output: &mut BoxStream<'static, Chunk>) -> Result<String, String> {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    while !stdout.ends_with(b"\n") {
        match output.next().await {
            Some(Chunk::Stdout(bytes)) => stdout.extend(bytes),
            Some(Chunk::Stderr(bytes)) => stderr.extend(bytes),
            None => return Err(String::from_utf8_lossy(&stderr).lines().last().unwrap_or_default().into()),
        }
    }
    Ok(String::from_utf8_lossy(&stdout).trim_end_matches('\n').to_owned())
}
