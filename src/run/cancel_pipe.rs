//! The named pipe in a run's work directory, through which `jobrun cancel` reaches the run.
//!
//! Unlike a process id, a pipe cannot come to mean another process.

use std::{io, path::Path};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{base::files, model::cancel::Cancel};

const FILE_NAME: &str = "cancel";

/// The run's end of the pipe. Dropping it closes the pipe.
pub struct CancelPipe {
    _reading: AbortOnDropHandle<()>,
}

impl CancelPipe {
    pub fn open(work: &Path, cancel: Cancel) -> io::Result<Self> {
        let path = work.join(FILE_NAME);
        files::make_fifo(&path)?;
        let mut reader = pipe::OpenOptions::new().open_receiver(&path)?;
        // With a writer of our own, a read waits rather than finds the end.
        let writer = pipe::OpenOptions::new().open_sender(&path)?;
        let reading = tokio::spawn(async move {
            let _writer = writer;
            while reader.read_u8().await.is_ok() {
                cancel.insist("cancelled by jobrun cancel");
            }
        });
        Ok(Self { _reading: AbortOnDropHandle::new(reading) })
    }
}

/// Asks the run that owns the directory `work` to end. Fails if there is no such run.
pub async fn send_cancel(work: &Path) -> io::Result<()> {
    pipe::OpenOptions::new().open_sender(work.join(FILE_NAME))?.write_u8(b'\n').await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn the_pipe_cancels_the_run_and_is_closed_with_it() {
        let work = tempfile::tempdir().unwrap();
        let cancel = Cancel::default();
        let pipe = CancelPipe::open(work.path(), cancel.clone()).unwrap();
        send_cancel(work.path()).await.unwrap();
        assert_eq!(cancel.after(Duration::ZERO).await.reason(), Some("cancelled by jobrun cancel"));

        drop(pipe);
        tokio::task::yield_now().await;
        assert!(send_cancel(work.path()).await.is_err());
    }
}
