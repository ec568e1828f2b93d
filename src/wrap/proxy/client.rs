//! One connection to the socket.

use std::{
    io,
    os::fd::AsFd,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use nix::unistd::Pid;
use tokio::{io::Interest, net::UnixStream};

/// Docker's Python clients give up after 60 s of silence, unless they are told to do so sooner.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);

pub struct Client {
    /// A second handle on the connection.
    stream: UnixStream,
    pub process: Option<Pid>,
    /// HTTP 1.0 has no reply before the real one.
    pub is_old: AtomicBool,
}

impl Client {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        let process = stream.peer_cred()?.pid().map(Pid::from_raw);
        Ok(Self {
            stream: UnixStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?,
            process,
            is_old: false.into(),
        })
    }

    /// Resolves when the client has closed the connection. One that has only closed its own half still reads.
    pub async fn hung_up(&self) {
        while self.stream.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
            // This makes the next call wait for a change.
            self.stream.try_io(Interest::WRITABLE, || io::Result::<()>::Err(io::ErrorKind::WouldBlock.into())).ok();
        }
    }

    /// Keeps the client waiting for a reply while `work` goes on. Nothing else may write to it meanwhile.
    ///
    /// It gets one `100 Continue`, a byte at a time. Some clients refuse more than five such replies.
    pub async fn keep_waiting<T>(&self, work: impl Future<Output = T>) -> T {
        if self.is_old.load(Ordering::Relaxed) {
            return work.await;
        }
        let send = |text: &str| _ = nix::unistd::write(&self.stream, text.as_bytes());
        let mut work = pin!(work);
        let mut has_begun = false;
        loop {
            match tokio::time::timeout(SIGN_OF_LIFE, &mut work).await {
                Ok(done) => {
                    if has_begun {
                        send("\r\n\r\n");
                    }
                    return done;
                }
                Err(_) if has_begun => send("."),
                Err(_) => send("HTTP/1.1 100 Continue\r\nJobrun-Waiting: ."),
            }
            has_begun = true;
        }
    }
}
