//! The private directory of one `jobrun wrap`, and the sockets in it. Steps clean temporary directories, so both come back.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use tokio::net::{UnixListener, UnixStream};

use crate::{
    model::{Fault, FaultKind},
    run::{Journal, Made},
};

/// jobrun's home will not do: a socket's path may have only 107 bytes, and the engine may not see into a home on NFS.
/// The dot keeps `rm -rf /var/tmp/*` away.
const PREFIX: &str = "/var/tmp/.jobrun-wrap.";
/// How soon a file that was removed is back.
pub const REPAIR: Duration = Duration::from_millis(100);

pub struct PrivateDirectory {
    pub path: PathBuf,
    /// False once its removal is due.
    is_kept: Mutex<bool>,
}

/// Who may open a socket, apart from its owner. That matters where it is mounted without its directory.
#[derive(Clone, Copy)]
pub struct Access {
    pub mode: u32,
    pub group: Option<u32>,
}

pub struct Socket {
    pub path: PathBuf,
    directory: Arc<PrivateDirectory>,
    access: Access,
    /// A container that has mounted the socket goes on with one whose file is gone.
    listeners: Vec<UnixListener>,
}

impl Access {
    pub const OWNER: Self = Self { mode: 0o600, group: None };
}

impl PrivateDirectory {
    pub async fn new(journal: &Journal) -> Result<Arc<Self>, Fault> {
        let path = PathBuf::from(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        journal.add(Made::Directory(path.clone())).await?;
        Ok(Arc::new(Self { path, is_kept: true.into() }))
    }

    pub fn fault(&self, error: io::Error) -> Fault {
        FaultKind::Disk.io(format!("cannot write in {}", self.path.display()), &error)
    }

    /// Calls `make`, once the directory is there.
    pub fn fill<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let is_kept = self.is_kept.lock().unwrap();
        if !*is_kept {
            return Err(io::ErrorKind::NotFound.into());
        }
        match self.path.symlink_metadata() {
            // Another user could take the name while it is free.
            Ok(found) if found.uid() != nix::unistd::geteuid().as_raw() => Err(io::ErrorKind::PermissionDenied.into()),
            Ok(_) => make(),
            Err(_) => DirBuilder::new().mode(0o700).create(&self.path).and_then(|()| make()),
        }
    }

    /// Nothing is made in it any more.
    pub fn give_up(&self) {
        *self.is_kept.lock().unwrap() = false;
    }
}

impl Socket {
    pub fn listen(directory: &Arc<PrivateDirectory>, name: &str, access: Access) -> Result<Self, Fault> {
        let path = directory.path.join(name);
        let listener = directory.fill(|| bind(&path, access)).map_err(|error| directory.fault(error))?;
        Ok(Self { path, directory: directory.clone(), access, listeners: vec![listener] })
    }

    pub async fn accept(&mut self) -> UnixStream {
        loop {
            let accepting = std::future::poll_fn(|context| {
                self.listeners
                    .iter()
                    .map(|listener| listener.poll_accept(context))
                    .find(Poll::is_ready)
                    .unwrap_or(Poll::Pending)
            });
            match tokio::time::timeout(REPAIR, accepting).await {
                Ok(Ok((stream, _))) => return stream,
                // There are too many open files, until some connection ends.
                Ok(Err(_)) => tokio::time::sleep(REPAIR).await,
                Err(_) => self.repair(),
            }
        }
    }

    pub fn repair(&mut self) {
        if !self.path.exists()
            && let Ok(listener) = self.directory.fill(|| bind(&self.path, self.access))
        {
            self.listeners.push(listener);
        }
    }
}

fn bind(path: &Path, Access { mode, group }: Access) -> io::Result<UnixListener> {
    let listener = UnixListener::bind(path)?;
    let has_group = group.is_some() && chown(path, None, group).is_ok();
    fs::set_permissions(path, Permissions::from_mode(if has_group { mode } else { mode & !0o070 }))?;
    Ok(listener)
}
