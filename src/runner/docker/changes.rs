//! Copies what a container has changed straight from its overlay's upper directory.
//!
//! With containerd's image store, a commit compares every file of the image, however little was written.
//! Here a helper container mounts the upper directory, the engine sends it as a tar, and the next container
//! gets that tar before it starts.
//!
//! The tar shows a deleted file as a "whiteout". It does not show a directory that was deleted and made
//! again, so one of the image's files in each changed directory is looked for in the old container.
//! Wherever this cannot be sure of the result it gives up, and the caller commits instead.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use bollard::{
    models::{ContainerCreateBody, Mount, MountType},
    query_parameters::DownloadFromContainerOptions,
};
use futures::TryStreamExt;
use regex::{Captures, Regex};
use tempfile::{NamedTempFile, TempPath};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::job_container::JobContainer;
use crate::{
    engine::{AttachedContainer, Engine, ResourceFactory, helper},
    model::{Fault, FaultKind},
    shell::{Program, Reply, scripts},
};

/// Where the helper has the upper directory.
const UPPER: &str = "/jobrun-upper";
/// More than this is better left with the engine than sent to jobrun and back.
const MAX_BYTES: u64 = 256 << 20;

pub fn commits_slowly(engine: &Engine) -> bool {
    let is_slow = engine.has_containerd_store() || engine.has_driver_status("Native Overlay Diff", "false");
    is_slow && !engine.is_podman
}

/// A container's upper directory, open for copying. The container may stop once this exists.
pub struct UpperDirectory {
    helper: Arc<AttachedContainer>,
    /// The image's files in directories that were deleted and made again.
    hidden: Vec<String>,
    /// Nothing at or below these is the container's own.
    mount_points: Vec<PathBuf>,
    /// Whether a deletion can be repeated, and cannot be a directory that was renamed.
    allows_deletions: bool,
}

pub struct Changes {
    /// A tar of the files that were written.
    pub archive: TempPath,
    deleted: Vec<String>,
}

impl UpperDirectory {
    pub async fn open(factory: &ResourceFactory, old: &JobContainer, mounts: &MountTable) -> Option<Self> {
        // With metacopy, a file in the upper directory may lack its content.
        if mounts.root_option("metacopy") == Some("on") {
            return None;
        }
        let body = helper_body(old, mounts.root_option("upperdir")?);
        let helper = factory.start_idle("changes", &body).await.ok()?;
        let asked = old.runner_plan.container.options.mount_points().chain(old.runner_plan.own_mount_points());
        let mount_points = mounts.points.iter().map(String::as_str).chain(asked).map(PathBuf::from).collect();
        let may_have_renamed = mounts.root_option("redirect_dir") == Some("on");
        let allows_deletions = mounts.has_rm && old.identity.root_has_full_access() && !may_have_renamed;
        let mut upper = Self { helper, hidden: Vec::new(), mount_points, allows_deletions };
        upper.hidden = upper.find_hidden(&old.tether).await?;
        Some(upper)
    }

    async fn find_hidden(&self, old: &AttachedContainer) -> Option<Vec<String>> {
        let list_unchanged = |directories: Vec<&str>| {
            Program::new().set("upper", UPPER).list("directories", directories).then(scripts::LIST_UNCHANGED)
        };
        let mut samples = paths_from(&self.helper, list_unchanged(Vec::new())).await?;
        samples.retain(|path| !is_below_any(Path::new(path), &self.mount_points));
        let missing = paths_from(old, Program::new().list("paths", samples).then(scripts::LIST_MISSING)).await?;
        if missing.is_empty() {
            return Some(missing);
        }
        let directories = missing.iter().filter_map(|path| Some(path.rsplit_once('/')?.0));
        paths_from(&self.helper, list_unchanged(directories.collect())).await
    }

    /// `scratch` is the directory to keep the tar in.
    pub async fn copy(self, engine: &Engine, scratch: &Path) -> Option<Changes> {
        let options = DownloadFromContainerOptions { path: format!("{UPPER}/.") };
        let download = engine.api.download_from_container(&self.helper.id, Some(options)).map_err(io::Error::other);
        let download = SyncIoBridge::new(StreamReader::new(Box::pin(download)));
        let (file, archive) = NamedTempFile::new_in(scratch).ok()?.into_parts();
        let mount_points = self.mount_points.clone();
        let copied = tokio::task::spawn_blocking(move || filter(download, BufWriter::<File>::new(file), &mount_points));
        let copied = copied.await.ok()?;
        self.helper.hang_up().await;
        let mut deleted = copied.inspect_err(|error| tracing::debug!("cannot copy the changes: {error}")).ok()?;
        deleted.extend(self.hidden);
        let holds_a_mount = |path: &String| self.mount_points.iter().any(|point| point.starts_with(path));
        let is_safe = deleted.is_empty() || self.allows_deletions && !deleted.iter().any(holds_a_mount);
        is_safe.then_some(Changes { archive, deleted })
    }
}

impl Changes {
    /// Deletes in a container that was given the archive what the old one had deleted.
    pub async fn repeat_deletions(&self, container: &AttachedContainer) -> Result<(), Fault> {
        if self.deleted.is_empty() {
            return Ok(());
        }
        let mut program = Program::new();
        // A command line has a limit.
        for batch in self.deleted.chunks(200) {
            program = program.list("paths", batch).then(r#"eval "rm -rf -- $jr_paths" || exit"#);
        }
        match container.spawn(Some("0"), &program.then("echo done")).await?.finish().await {
            (stdout, _) if stdout == "done" => Ok(()),
            (_, why) => Err(FaultKind::Engine.because(format!("cannot restore the container's files: {why}"))),
        }
    }
}

fn helper_body(old: &JobContainer, upper: &str) -> ContainerCreateBody {
    let mut body = helper(&old.image);
    let host = body.host_config.get_or_insert_default();
    host.userns_mode = Some(old.runner_plan.container.options.host.userns_mode.clone());
    // SELinux would close another container's files to this one.
    host.security_opt = Some(vec!["label=disable".into()]);
    host.mounts = Some(vec![Mount {
        typ: Some(MountType::BIND),
        source: Some(upper.into()),
        target: Some(UPPER.into()),
        read_only: Some(true),
        ..Default::default()
    }]);
    body
}

/// The paths that a program prints. None if one of them is not UTF-8, since no program could be told of it.
async fn paths_from(container: &AttachedContainer, program: Program) -> Option<Vec<String>> {
    let paths = Reply::to(program, container.shell(Some("0")).await.ok()?).await.list(usize::MAX).await.ok()?;
    paths.into_iter().map(|path| String::from_utf8(path).ok()).collect()
}

fn is_below_any(path: &Path, directories: &[PathBuf]) -> bool {
    directories.iter().any(|directory| path.starts_with(directory))
}

fn absolute(name_in_tar: &Path) -> PathBuf {
    Path::new("/").join(name_in_tar).components().collect()
}

/// Copies a tar of an upper directory without its mount points and whiteouts, and returns the whiteouts' paths.
fn filter(from: impl Read, to: impl Write, mount_points: &[PathBuf]) -> io::Result<Vec<String>> {
    let mut copy = tar::Builder::new(to);
    let mut deleted: Vec<String> = Vec::new();
    for entry in tar::Archive::new(from).entries()? {
        let mut entry = entry?;
        if entry.raw_file_position() + entry.size() > MAX_BYTES {
            return Err(io::Error::other("there are too many of them"));
        }
        let path = absolute(&entry.path()?);
        let mut header = entry.header().clone();
        // The crate has put an owner that is too large for the header into it, from the extensions.
        header.set_cksum();
        if path == Path::new("/") || is_below_any(&path, mount_points) {
            continue;
        }
        // All whiteouts but the first are hard links to it.
        let target = if header.entry_type().is_hard_link() { entry.link_name()? } else { None };
        let is_link_to_whiteout =
            target.is_some_and(|target| deleted.iter().any(|gone| Path::new(gone) == absolute(&target)));
        if is_link_to_whiteout || header.entry_type().is_character_special() && header.device_major()? == Some(0) {
            deleted.push(path.to_str().ok_or(io::ErrorKind::InvalidFilename)?.to_owned());
            continue;
        }
        // These hold long names and file capabilities.
        if let Some(extensions) = entry.pax_extensions()? {
            let pairs = extensions.collect::<io::Result<Vec<_>>>()?;
            copy.append_pax_extensions(pairs.iter().filter_map(|pair| Some((pair.key().ok()?, pair.value_bytes()))))?;
        }
        copy.append(&header, &mut entry)?;
    }
    copy.into_inner()?.flush()?;
    Ok(deleted)
}

#[derive(Debug, Default)]
pub struct MountTable {
    /// Every mount point but the root directory.
    pub points: Vec<String>,
    /// The root directory's mount options, after overlayfs's defaults.
    root_options: Vec<String>,
    pub has_rm: bool,
}

impl MountTable {
    /// Empty if the container does not say.
    pub async fn read(container: &AttachedContainer) -> Result<Self, Fault> {
        let mut reply =
            Reply::to(Program::new().then(scripts::DESCRIBE_MOUNTS), container.shell(Some("0")).await?).await;
        Ok(Self::parse(&reply.text().await.unwrap_or_default()))
    }

    fn parse(stdout: &str) -> Self {
        let mut lines = stdout.lines();
        let mut table = Self::default();
        table.root_options.extend(lines.next().unwrap_or_default().split(',').map(str::to_owned));
        table.has_rm = lines.next() == Some("rm");
        for line in lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [_, _, _, _, "/", .., options] => table.root_options.extend(options.split(',').map(unescape)),
                [_, _, _, _, point, ..] => table.points.push(unescape(point)),
                _ => {}
            }
        }
        table
    }

    /// The value of a mount option of the root directory, such as `upperdir`.
    pub fn root_option(&self, name: &str) -> Option<&str> {
        self.root_options.iter().rev().find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }
}

/// The kernel writes a space as `\040`.
fn unescape(field: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\([01][0-7]{2})").unwrap());
    let character = |found: &Captures| char::from(u8::from_str_radix(&found[1], 8).unwrap()).to_string();
    ESCAPE.replace_all(field, character).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mounts_own_options_override_the_kernels_defaults() {
        let table = MountTable::parse(
            "metacopy=on,redirect_dir=on,\nrm\n\
             1 0 0:1 / / rw master:2 - overlay overlay rw,lowerdir=/a,upperdir=/my\\040disk/fs,metacopy=off\n\
             2 1 0:2 /x /my\\040file ro - ext4 /dev/a rw",
        );
        let options = ["upperdir", "metacopy", "redirect_dir"].map(|name| table.root_option(name));
        assert_eq!(options, [Some("/my disk/fs"), Some("off"), Some("on")]);
        assert_eq!(table.points, ["/my file"]);
    }
}
