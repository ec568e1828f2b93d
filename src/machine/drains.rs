//! Where a machine's drained cards are kept.
//!
//! On the machine itself each is a file, in a directory that anyone may write and that outlasts a reboot. On its engine
//! each is an empty volume, with the facts in a label.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use bollard::{
    models::VolumeCreateRequest,
    query_parameters::{ListVolumesOptions, RemoveVolumeOptions},
};

use crate::{
    base::{blocking, files},
    cards::Drain,
    engine::{Engine, transport::status},
    model::{Fault, FaultKind},
};

const DIRECTORY: &str = "/var/tmp/jobrun-drains-v1";

pub async fn on_board() -> Vec<Drain> {
    let read = |entry: fs::DirEntry| {
        serde_json::from_reader::<_, Drain>(io::BufReader::new(files::open_foreign(&entry.path()).ok()?.take(1 << 20)))
            .ok()
    };
    blocking(move || fs::read_dir(DIRECTORY).into_iter().flatten().flatten().filter_map(read).collect()).await
}

pub async fn add_to_board(drain: &Drain) -> Result<(), Fault> {
    let drain = drain.clone();
    let writing = blocking(move || {
        files::create_shared_directory(DIRECTORY)?;
        let mut file = tempfile::NamedTempFile::new_in(DIRECTORY)?;
        file.write_all(&serde_json::to_vec(&drain)?)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(Path::new(DIRECTORY).join(drain.key())).map(drop).map_err(|failed| failed.error)
    });
    writing.await.map_err(failed)
}

pub async fn remove_from_board(drain: &Drain) -> Result<(), Fault> {
    let path = Path::new(DIRECTORY).join(drain.key());
    blocking(move || files::remove(&path)).await.map_err(failed)
}

fn failed(error: io::Error) -> Fault {
    FaultKind::Disk.io(format!("cannot write in {DIRECTORY}"), &error)
}

const DRAIN_LABEL: &str = "jobrun.drain";

fn volume_of(drain: &Drain) -> String {
    format!("jobrun-drain-v1.{}", drain.key())
}

pub async fn on_engine(engine: &Engine) -> Result<Vec<Drain>, Fault> {
    let filters = Some(HashMap::from([("label".to_owned(), vec![DRAIN_LABEL.to_owned()])]));
    let listed = engine.api.list_volumes(Some(ListVolumesOptions { filters })).await;
    let volumes = listed.map_err(|error| engine.fault("list the drained cards", &error))?.volumes;
    Ok(volumes
        .iter()
        .flatten()
        .filter_map(|volume| serde_json::from_str(volume.labels.get(DRAIN_LABEL)?).ok())
        .collect())
}

/// A card that is drained already keeps its first reason.
pub async fn add_to_engine(engine: &Engine, drain: &Drain) -> Result<(), Fault> {
    let json = serde_json::to_string(drain).expect("a drain is plain data");
    let labels = HashMap::from([(DRAIN_LABEL.to_owned(), json)]);
    let request = VolumeCreateRequest { name: Some(volume_of(drain)), labels: Some(labels), ..Default::default() };
    engine.api.create_volume(request).await.map(drop).map_err(|error| engine.fault("drain the card", &error))
}

pub async fn remove_from_engine(engine: &Engine, drain: &Drain) -> Result<(), Fault> {
    match engine.api.remove_volume(&volume_of(drain), None::<RemoveVolumeOptions>).await {
        Err(error) if status(&error) != Some(404) => Err(engine.fault("undrain the card", &error)),
        _ => Ok(()),
    }
}
