//! Every path that leads to jobrun's own files.

use std::{
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use super::{home::Home, parts::Parts};
use crate::base::files::real_path;

/// The endings of the files that make up one SQLite database.
const DATABASE_ENDINGS: [&str; 3] = ["", "-wal", "-shm"];

impl Home {
    /// jobrun's directories and the files of the history, each under all the names that it has without a link.
    pub fn own_paths(&self) -> Vec<PathBuf> {
        let mut written = vec![self.state.clone(), self.cache.clone()];
        // A part may be a link to another disk.
        written.extend(["runs", "work", "trash"].map(|part| self.state.join(part)));
        written.extend(["sources-v1", "host", "trash"].map(|part| self.cache.join(part)));
        written.extend([self.own_state(), self.own_cache()]);
        let history = real_path(&self.history.clone().unwrap_or(self.history_file()));
        for ending in DATABASE_ENDINGS {
            let mut file = history.clone().into_os_string();
            file.push(ending);
            written.push(file.into());
        }
        written.extend(self.history.as_ref().map(|_| Parts::of_file(&history).list().to_owned()));
        let mounts = Mount::parse_all(&fs::read("/proc/self/mountinfo").unwrap_or_default());
        let mut paths = Vec::new();
        for path in written.iter().map(|path| real_path(path)) {
            paths.extend(other_names(&path, &mounts).into_iter().filter(|other| is_same_file(other, &path)));
            paths.push(path);
        }
        // It is taken as it is written. It may be a network disk that is down, where a look at it would never end.
        paths.extend(self.published.clone());
        paths.sort();
        paths.dedup();
        paths
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// A line of the kernel's mount table.
struct Mount {
    device: Vec<u8>,
    /// The directory of the file system that is mounted.
    root: PathBuf,
    point: PathBuf,
}

impl Mount {
    fn parse_all(table: &[u8]) -> Vec<Self> {
        let parse = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ').skip(2);
            let device = fields.next()?.to_vec();
            Some(Self { device, root: unescape(fields.next()?), point: unescape(fields.next()?) })
        };
        table.split(|byte| *byte == b'\n').filter_map(parse).collect()
    }
}

/// The kernel writes a space as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Where other mounts of the same file system may show `path`.
fn other_names(path: &Path, mounts: &[Mount]) -> Vec<PathBuf> {
    let mut names = Vec::new();
    for mount in mounts {
        let Ok(below_point) = path.strip_prefix(&mount.point) else { continue };
        let in_file_system = mount.root.join(below_point);
        for other in mounts.iter().filter(|other| other.device == mount.device) {
            if let Ok(below_root) = in_file_system.strip_prefix(&other.root) {
                names.push(other.point.join(below_root).components().collect());
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_mount_gives_a_directory_another_name() {
        let mounts = Mount::parse_all(
            b"2 1 8:1 /users /home rw - ext4 /dev/a rw\n\
              3 1 8:1 / /big\\040disk rw - ext4 /dev/a rw\n\
              4 1 8:1 /models /models rw - ext4 /dev/a rw\n\
              5 1 8:2 / /data rw - ext4 /dev/b rw\n",
        );
        let names = other_names(Path::new("/home/ci/jobrun"), &mounts);
        assert_eq!(names, ["/home/ci/jobrun", "/big disk/users/ci/jobrun"].map(PathBuf::from));
    }
}
