//! Passes a `docker cp` into a container on to a local engine, without reading its body.
//!
//! The client sends it in chunks of 32 KiB, and decoding those costs half as much again as the copy itself.
//! Only a connection's first request can take this way, and the connection ends with it.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::LazyLock,
    thread,
};

use regex::bytes::Regex;
use rustix::{
    net::{RecvFlags, recv},
    pipe::{SpliceFlags, fcntl_setpipe_size, splice},
};
use tokio::io::Interest;

use super::widen_send_buffer;
use crate::base::blocking::blocking;

const MAX_LINE_BYTES: usize = 8 << 10;
const PIPE_BYTES: usize = 1 << 20;

/// Gives the connection back, with nothing read from it, unless it has dealt with it.
pub async fn take_if_copy(client: tokio::net::UnixStream, engine_address: &str) -> Option<tokio::net::UnixStream> {
    let Some(socket) = engine_address.strip_prefix("unix://") else { return Some(client) };
    let Some(line_length) = find_copy(&client).await else { return Some(client) };
    let Ok(engine) = tokio::net::UnixStream::connect(socket).await else { return Some(client) };
    widen_send_buffer(&engine);
    blocking(move || pass_on(client.into_std()?, line_length, engine.into_std()?)).await.ok();
    None
}

/// The length of the request line, if a copy comes first on this connection.
async fn find_copy(client: &tokio::net::UnixStream) -> Option<usize> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^PUT (/v[0-9.]+)?/containers/[a-zA-Z0-9_.-]+/archive\?[!-~]* HTTP/1\.1\r\n").expect("it is valid")
    });
    let mut start = vec![0; MAX_LINE_BYTES];
    let peek = || Ok(recv(client, &mut start[..], RecvFlags::PEEK)?.0);
    let length = client.async_io(Interest::READABLE, peek).await.ok()?;
    LINE.find(&start[..length]).map(|line| line.len())
}

/// Blocks until the engine has answered and closed the connection.
fn pass_on(mut client: UnixStream, line_length: usize, mut engine: UnixStream) -> io::Result<()> {
    client.set_nonblocking(false)?;
    engine.set_nonblocking(false)?;
    let mut line = vec![0; line_length];
    client.read_exact(&mut line)?;
    // So no later request reaches the engine unseen.
    engine.write_all(&[&line[..], b"Connection: close\r\n"].concat())?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let_data_gather();
            splice_all(&client, &engine).ok();
            engine.shutdown(Shutdown::Write).ok();
        });
        let answered = io::copy(&mut &engine, &mut &client);
        client.shutdown(Shutdown::Both).and(answered).map(drop)
    })
}

fn splice_all(from: &UnixStream, to: &UnixStream) -> io::Result<()> {
    let (pipe_out, pipe_in) = io::pipe()?;
    fcntl_setpipe_size(&pipe_in, PIPE_BYTES).ok();
    loop {
        let mut left = splice(from, None, &pipe_in, None, PIPE_BYTES, SpliceFlags::empty())?;
        if left == 0 {
            return Ok(());
        }
        while left > 0 {
            left -= splice(&pipe_out, None, to, None, left, SpliceFlags::empty())?;
        }
    }
}

/// This thread no longer interrupts the client for each chunk, so it finds more of them each time it runs.
#[allow(unsafe_code)]
fn let_data_gather() {
    // SAFETY: zeros are valid for the parameters, and the call only reads them. musl has no wrapper for it.
    unsafe {
        let parameters: libc::sched_param = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_BATCH, &raw const parameters);
    }
}
