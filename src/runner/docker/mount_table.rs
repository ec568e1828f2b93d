//! What is mounted in a running container.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::tether::AttachedContainer;
use crate::{
    model::outcome::Fault,
    scripts::{self, Fence, Program},
};

#[derive(Debug, Default)]
pub struct MountTable {
    /// Every mount point but the root folder.
    pub points: Vec<String>,
    /// The root folder's mount options, after overlayfs's defaults.
    root_options: Vec<String>,
    pub has_rm: bool,
}

impl MountTable {
    /// Empty if the container does not say.
    pub async fn read(container: &AttachedContainer) -> Result<Self, Fault> {
        let fence = Fence::random();
        let program = Program::new().set("fence", fence.word()).then(scripts::DESCRIBE_MOUNTS);
        let said = container.spawn(Some("0"), &program).await?.answer(&fence).await;
        Ok(Self::parse(&String::from_utf8_lossy(&said.unwrap_or_default())))
    }

    fn parse(said: &str) -> Self {
        let mut lines = said.lines();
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

    /// The value of a mount option of the root folder, such as `upperdir`.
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
