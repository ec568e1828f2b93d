//! The terminal that jobrun was started on, for as long as it is lent to a shell.

use std::io::{self, Read, Write};

use async_trait::async_trait;
use futures::StreamExt;
use rustix::termios::{OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::{
    io::AsyncWriteExt,
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::{
    base::blocking::blocking,
    job::UserTerminal,
    report::Console,
    shell::{Chunk, Terminal, WindowSize},
};

pub struct OwnTerminal {
    /// It writes nothing while the terminal is lent.
    pub console: Console,
}

#[async_trait]
impl UserTerminal for OwnTerminal {
    fn size(&self) -> WindowSize {
        size()
    }

    async fn attach(&self, shell: Terminal) -> io::Result<Option<u8>> {
        let _screen = self.console.step_aside().await;
        lend(shell).await
    }
}

fn size() -> WindowSize {
    let found = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    found.map_or(WindowSize { rows: 24, columns: 80 }, |size| WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// Every key passes through as it is, Ctrl-C too, until this is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        // A read gives up after 0.1 s, so that none is left waiting for a key that is no longer ours.
        raw.special_codes[SpecialCodeIndex::VMIN] = 0;
        raw.special_codes[SpecialCodeIndex::VTIME] = 1;
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

fn keys() -> mpsc::Receiver<Vec<u8>> {
    let (sender, keys) = mpsc::channel(16);
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..length].to_vec()).is_ok()
        {}
    });
    keys
}

/// Joins our terminal to the job's until its program ends, and gives the exit code.
async fn lend(Terminal { mut process, resize }: Terminal) -> io::Result<Option<u8>> {
    let _raw = Raw::enter()?;
    let mut keys = keys();
    let mut changes = signal(SignalKind::window_change())?;
    let typing = async {
        while let Some(typed) = keys.recv().await {
            if !typed.is_empty() && process.stdin.write_all(&typed).await.is_ok() {
                process.stdin.flush().await.ok();
            }
        }
        std::future::pending().await
    };
    let resizing = async {
        loop {
            resize(size()).await;
            changes.recv().await;
        }
    };
    let showing = async {
        while let Some(Chunk::Stdout(bytes) | Chunk::Stderr(bytes)) = process.output.next().await {
            blocking(move || io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())).await?;
        }
        Ok(process.exit_code.await)
    };
    tokio::select! {
        code = showing => code,
        never = typing => never,
        never = resizing => never,
    }
}
