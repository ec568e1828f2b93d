//! The drained cards of this machine: one file for each, in a folder that anyone may write and that outlasts a reboot.

use std::{
    fs::{self, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use crate::{
    base::{blocking::blocking, files},
    cards::Drain,
    model::outcome::{Fault, FaultKind},
    runner::board::{create_shared_folder, open},
};

const FOLDER: &str = "/var/tmp/jobrun-drains-v1";

/// `engine` is that of whoever asks, as in [`Drain::engine`].
pub async fn list(engine: Option<&str>) -> Vec<Drain> {
    let read = |entry: fs::DirEntry| {
        serde_json::from_reader::<_, Drain>(io::BufReader::new(open(&entry.path()).ok()?.take(1 << 20))).ok()
    };
    let mut drains: Vec<Drain> =
        blocking(move || fs::read_dir(FOLDER).into_iter().flatten().flatten().filter_map(read).collect()).await;
    drains.retain(|drain| engine.is_none() || drain.engine.is_none() || drain.engine.as_deref() == engine);
    drains
}

pub async fn add(drain: &Drain) -> Result<(), Fault> {
    let drain = drain.clone();
    let writing = blocking(move || {
        create_shared_folder(FOLDER)?;
        let mut file = tempfile::NamedTempFile::new_in(FOLDER)?;
        file.write_all(&serde_json::to_vec(&drain)?)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(Path::new(FOLDER).join(drain.key())).map(drop).map_err(|failed| failed.error)
    });
    writing.await.map_err(failed)
}

pub async fn remove(drain: &Drain) -> Result<(), Fault> {
    let path = Path::new(FOLDER).join(drain.key());
    blocking(move || files::remove(&path)).await.map_err(failed)
}

fn failed(error: io::Error) -> Fault {
    FaultKind::Disk.io(format!("cannot write in {FOLDER}"), &error)
}
