//! A named pipe from the job's container straight to jobrun.
//!
//! An engine copies a command's output twice on the way, which takes longer than compressing it. So large
//! output goes through this pipe, where the container runs on the same kernel as jobrun.

use std::{
    fs::{File, OpenOptions},
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use bollard::models::{Mount, MountType};
use futures::{StreamExt, future::ready, stream};
use nix::{fcntl::OFlag, sys::stat::Mode, unistd::mkfifo};
use tokio::net::unix::pipe;
use tokio_util::io::ReaderStream;

use super::tether::AttachedContainer;
use crate::{
    runner::process::{Chunk, Process},
    scripts::{self, Fence, Program},
};

const PIPE_BYTES: usize = 1 << 20;

pub struct Pipe {
    path: PathBuf,
}

impl Pipe {
    /// None if the folder's file system has no named pipes.
    pub fn create(folder: &Path) -> Option<Self> {
        let path = folder.join("pipe");
        mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR).ok()?;
        Some(Self { path })
    }

    /// The container gets the pipe alone, and no folder of the host.
    pub fn mount(&self) -> Mount {
        Mount {
            typ: Some(MountType::BIND),
            source: Some(self.path.display().to_string()),
            target: Some(scripts::PIPE.into()),
            ..Default::default()
        }
    }

    /// Runs a program whose stdout is the pipe. None, with nothing run, if the pipe does not work for that user.
    ///
    /// The program must wait on stdin after its last output, since the output ends when the program does.
    pub async fn spawn(&self, container: &AttachedContainer, user: Option<&str>, program: &Program) -> Option<Process> {
        let reader = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&self.path).ok()?;
        if !is_connected_and_unused(&reader, container, user).await {
            return None;
        }
        #[cfg(target_os = "linux")]
        rustix::pipe::fcntl_setpipe_size(&reader, PIPE_BYTES).ok();
        // A pipe with no writer is at its end, and the program has not opened it yet.
        let own_writer = pipe::OpenOptions::new().open_sender(&self.path).ok()?;
        let piped = ReaderStream::with_capacity(pipe::Receiver::from_file(reader).ok()?, PIPE_BYTES);
        let piped = piped.map(move |bytes| {
            let _keep_open = &own_writer;
            bytes.ok().map(Chunk::Stdout)
        });

        let redirected = Program::new().set("pipe", scripts::PIPE).then(r#"exec >"$jr_pipe""#).and(program.clone());
        let process = container.spawn(user, &redirected).await.ok()?;
        let from_engine = process.output.map(Some).chain(stream::once(ready(None)));
        let output = stream::select(piped, from_engine).take_while(|chunk| ready(chunk.is_some())).filter_map(ready);
        Some(Process { output: output.boxed(), ..process })
    }
}

/// Whether a greeting from the container arrives alone, and then nobody has the pipe open for writing.
/// A transfer that was broken off may still be writing.
async fn is_connected_and_unused(reader: &File, container: &AttachedContainer, user: Option<&str>) -> bool {
    let greeting = Fence::random().word().to_owned();
    let program = Program::new().set("pipe", scripts::PIPE).set("greeting", &greeting);
    let Ok(greeter) = container.spawn(user, &program.then(scripts::GREET_THROUGH_PIPE)).await else { return false };
    greeter.finish().await;
    // While there is a writer, this fails and does not wait.
    let mut heard = String::new();
    reader.take(greeting.len() as u64 + 1).read_to_string(&mut heard).is_ok() && heard == greeting
}
