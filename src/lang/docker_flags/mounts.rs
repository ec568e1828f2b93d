//! `-v` and `--mount`.

use std::{
    fmt::Debug,
    path::{Component, Path, PathBuf},
};

use super::{
    options::{BindOptions, Mount, RunOptions, TmpfsOptions, VolumeOptions},
    values::{absolute, fields, pair},
};
use crate::base::{Environment, parse_bool, parse_size};

/// A path of the host or the name of a volume. Paths that start with `.` are from the current directory.
pub fn source(text: &str, environment: &Environment) -> Result<String, String> {
    if text.starts_with(['$', '~']) {
        return Err(format!("no shell expands `{text}` here; use a whole path, or an expression with host_env"));
    }
    if !text.starts_with('.') {
        return Ok(text.to_owned());
    }
    let path = environment.absolute(text);
    environment.absolute_text(path.canonicalize().unwrap_or(path))
}

pub fn volume(options: &mut RunOptions, text: &str, environment: &Environment) -> Result<(), String> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [target] => options.anonymous_volumes.push(absolute(target)?),
        [from, target, ref mode @ ..] if mode.len() <= 1 && !from.is_empty() => {
            let bind = [&[&*source(from, environment)?, &*absolute(target)?], mode].concat().join(":");
            // A runner's options often repeat a job's, and the engine refuses a mount made twice.
            if !options.host.binds.contains(&bind) {
                options.host.binds.push(bind);
            }
        }
        _ => return Err(format!("`{text}` is not SOURCE:TARGET[:OPTIONS]")),
    }
    Ok(())
}

pub fn mount(text: &str, environment: &Environment) -> Result<Mount, String> {
    let mut mount = Mount { kind: "volume".into(), ..Mount::default() };
    for field in fields(text)? {
        let (key, value) = field.split_once('=').unwrap_or((&field, "true"));
        mount.set(&key.to_lowercase(), value, environment)?;
    }
    let options = [
        ("bind", mount.bind_options.is_some()),
        ("volume", mount.volume_options.is_some()),
        ("tmpfs", mount.tmpfs_options.is_some()),
    ];
    if !options.iter().any(|(kind, _)| *kind == mount.kind) {
        return Err(format!("the type `{}` is not bind, volume or tmpfs", mount.kind));
    }
    if let Some((kind, _)) = options.iter().find(|(kind, given)| *given && *kind != mount.kind) {
        return Err(format!("{kind}-* keys do not go with the type {}", mount.kind));
    }
    if mount.target.is_empty() {
        return Err("a target is needed".into());
    }
    Ok(mount)
}

impl Mount {
    /// Of a tmpfs; 0 for no limit.
    pub fn size(&self) -> u64 {
        self.tmpfs_options.as_ref().map_or(0, |options| options.size_bytes)
    }

    /// None for what is new and empty. A volume's `device` may be a directory of the host.
    pub(super) fn as_bind(&self) -> Option<Bind> {
        let driver = self.volume_options.as_ref().and_then(|options| options.driver_config.as_ref());
        let source = driver.and_then(|driver| driver.options.get("device")).unwrap_or(&self.source);
        let propagation = self.bind_options.as_ref().and_then(|options| options.propagation.as_deref());
        (!source.is_empty()).then(|| Bind::new(source, &self.target, propagation.unwrap_or_default()))
    }

    pub(super) fn is_plain(&self) -> bool {
        self.bind_options.is_none() && self.volume_options.is_none() && (self.kind == "bind" || self.source.is_empty())
    }

    fn set(&mut self, key: &str, value: &str, environment: &Environment) -> Result<(), String> {
        const PROPAGATIONS: [&str; 6] = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];
        match key {
            "type" => self.kind = value.to_lowercase(),
            "source" | "src" => self.source = source(value, environment)?,
            "target" | "dst" | "destination" => self.target = absolute(value)?,
            "readonly" | "ro" => self.read_only = parse_bool(value)?,
            "consistency" => self.consistency = Some(value.to_lowercase()),
            "bind-propagation" if PROPAGATIONS.contains(&value) => self.bind().propagation = Some(value.into()),
            "bind-nonrecursive" => self.bind().non_recursive = parse_bool(value)?,
            "bind-recursive" if value == "disabled" => self.bind().non_recursive = true,
            "volume-nocopy" => self.volume().no_copy = parse_bool(value)?,
            "volume-label" => self.volume().labels.extend([pair(value, '=')]),
            "volume-driver" => self.volume().driver_config.get_or_insert_default().name = value.into(),
            "volume-opt" => self.volume().driver_config.get_or_insert_default().options.extend([pair(value, '=')]),
            "tmpfs-size" => self.tmpfs().size_bytes = parse_size(value)?,
            "tmpfs-mode" => {
                self.tmpfs().mode =
                    u32::from_str_radix(value, 8).map_err(|_| format!("`{value}` is not an octal mode"))?;
            }
            _ => return Err(format!("`{key}={value}` is not supported")),
        }
        Ok(())
    }

    fn bind(&mut self) -> &mut BindOptions {
        self.bind_options.get_or_insert_default()
    }

    fn volume(&mut self) -> &mut VolumeOptions {
        self.volume_options.get_or_insert_default()
    }

    fn tmpfs(&mut self) -> &mut TmpfsOptions {
        self.tmpfs_options.get_or_insert_default()
    }
}

const SHARED_PROPAGATIONS: [&str; 2] = ["shared", "rshared"];

#[derive(Debug, Clone)]
pub struct Bind {
    /// On the host, as it was written.
    pub source: PathBuf,
    /// In the container.
    pub target: PathBuf,
    /// Whether a mount below the target also appears on the host.
    pub is_shared: bool,
}

impl Bind {
    pub(super) fn new(source: &str, target: &str, mode: &str) -> Self {
        let is_shared = mode.split(',').any(|word| SHARED_PROPAGATIONS.contains(&word));
        Self { source: source.into(), target: without_dots(Path::new(target)), is_shared }
    }
}

/// An absolute path as the engine tidies it. It looks at no file.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}

impl RunOptions {
    /// The source may also be the name of a volume.
    pub fn binds(&self) -> Vec<Bind> {
        let short = self.host.binds.iter().filter_map(|bind| {
            let mut parts = bind.split(':');
            Some(Bind::new(parts.next()?, parts.next()?, parts.next().unwrap_or_default()))
        });
        short.chain(self.host.mounts.iter().filter_map(|mount| mount.as_bind())).collect()
    }
}
