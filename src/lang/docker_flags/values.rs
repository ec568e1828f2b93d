//! The small languages of single flags' values.

use std::net::IpAddr;

use super::options::{Device, DeviceRequest, RunOptions, Ulimit};
use crate::base::Environment;

pub const IPC_MODES: &[&str] = &["host", "private", "shareable", "none", "container:"];

/// Splits at the first `separator`. Without one, the second half is empty.
pub fn pair(text: &str, separator: char) -> (String, String) {
    let (key, value) = text.split_once(separator).unwrap_or((text, ""));
    (key.to_owned(), value.to_owned())
}

/// The comma-separated fields of `--mount` and `--gpus`, which may be quoted as in CSV.
pub fn fields(text: &str) -> Result<Vec<String>, String> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let record = reader.records().next().ok_or("the value is empty")?.map_err(|error| error.to_string())?;
    Ok(record.iter().map(str::to_owned).collect())
}

pub fn integer(text: &str) -> Result<i64, String> {
    text.parse().map_err(|_| format!("`{text}` is not a whole number"))
}

pub fn absolute(path: &str) -> Result<String, String> {
    if path.starts_with('/') { Ok(path.to_owned()) } else { Err(format!("`{path}` is not an absolute path")) }
}

pub fn address(text: &str) -> Result<String, String> {
    let address = text.trim().trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    address.map(|address| address.to_string()).map_err(|_| format!("`{text}` is not an IP address"))
}

pub fn named<T>((name, value): (String, T)) -> Result<(String, T), String> {
    match name.is_empty() || name.contains(char::is_whitespace) {
        true => Err(format!("`{name}` is not the name of a variable")),
        false => Ok((name, value)),
    }
}

pub fn label(text: &str) -> Result<(String, String), String> {
    if text.starts_with("jobrun.") {
        return Err("labels that start with `jobrun.` are jobrun's own".into());
    }
    Ok(pair(text, '='))
}

pub fn namespace(text: &str, modes: &[&str]) -> Result<String, String> {
    let fits = |mode: &&str| if mode.ends_with(':') { text.starts_with(mode) } else { text == *mode };
    match text.is_empty() || modes.iter().any(fits) {
        true => Ok(text.to_owned()),
        false => Err(format!("`{text}` is not one of: {}", modes.join(", ").replace(':', ":NAME"))),
    }
}

pub fn nano_cpus(text: &str) -> Result<i64, String> {
    let cpus = text.parse::<f64>().ok().filter(|cpus| (0.0..1e6).contains(cpus));
    cpus.map(|cpus| (cpus * 1e9).round() as i64).ok_or_else(|| format!("`{text}` is not a number of CPUs"))
}

pub fn extra_host(text: &str) -> Result<String, String> {
    let (name, to) = text.split_once('=').or(text.split_once(':')).ok_or("write it as NAME:ADDRESS")?;
    Ok(format!("{name}:{}", if to == "host-gateway" { to.to_owned() } else { address(to)? }))
}

/// The engine wants a seccomp profile's content, not its path.
pub fn security_option(text: &str, environment: &Environment) -> Result<String, String> {
    match text.split_once(['=', ':']) {
        Some(("seccomp", path)) if path != "unconfined" && path != "builtin" => {
            let profile = environment.read_text(path).map_err(|error| error.to_string())?;
            let profile: serde_json::Value =
                serde_json::from_str(&profile).map_err(|error| format!("{path}: {error}"))?;
            Ok(format!("seccomp={profile}"))
        }
        Some(("systempaths", _)) => Err("systempaths is not supported".into()),
        _ => Ok(text.to_owned()),
    }
}

/// Files are weaker than `-e`, wherever on the line they stand.
pub fn env_file(options: &mut RunOptions, path: &str, environment: &Environment) -> Result<(), String> {
    let text = environment.read_text(path).map_err(|error| error.to_string())?;
    for line in text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (name, value) = named(environment.assignment(line)?)?;
        let has_flag = options.uses_of("--env").flat_map(|given| &given.value).any(|text| pair(text, '=').0 == name);
        if value.is_some() && !has_flag {
            options.env.insert(name, value);
        }
    }
    Ok(())
}

pub fn ulimit(options: &mut RunOptions, text: &str) -> Result<(), String> {
    const NAMES: [&str; 15] = [
        "core",
        "cpu",
        "data",
        "fsize",
        "locks",
        "memlock",
        "msgqueue",
        "nice",
        "nofile",
        "nproc",
        "rss",
        "rtprio",
        "rttime",
        "sigpending",
        "stack",
    ];
    let (name, limits) = text.split_once('=').ok_or("write it as NAME=SOFT[:HARD]")?;
    if !NAMES.contains(&name) {
        return Err(format!("`{name}` is not one of: {}", NAMES.join(", ")));
    }
    if name == "locks" {
        return Err("jobrun uses the limit on locks, which Linux ignores, to mark each phase's processes".into());
    }
    let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
    let soft = integer(soft)?;
    let hard = integer(hard)?;
    if hard != -1 && (soft == -1 || soft > hard) {
        return Err(format!("the soft limit of {name} is above the hard one"));
    }
    let ulimits = &mut options.host.ulimits;
    ulimits.retain(|earlier| earlier.name != name);
    ulimits.push(Ulimit { name: name.to_owned(), soft, hard });
    ulimits.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}

/// `HOST[:CONTAINER][:PERMISSIONS]`, or a CDI name such as `nvidia.com/gpu=0`.
pub fn device(options: &mut RunOptions, text: &str) -> Result<(), String> {
    if !text.starts_with('/') && text.contains('/') && text.contains('=') {
        let requests = &mut options.host.device_requests;
        match requests.iter_mut().find(|request| request.driver == "cdi") {
            Some(request) => request.device_ids.push(text.into()),
            None => requests.push(DeviceRequest {
                driver: "cdi".into(),
                device_ids: vec![text.into()],
                ..Default::default()
            }),
        }
        return Ok(());
    }
    let is_mode = |text: &str| !text.is_empty() && text.chars().all(|c| "rwm".contains(c));
    let (host, container, mode) = match text.split(':').collect::<Vec<_>>()[..] {
        [host] => (host, host, "rwm"),
        [host, mode] if is_mode(mode) => (host, host, mode),
        [host, container] => (host, container, "rwm"),
        [host, container, mode] if is_mode(mode) => (host, container, mode),
        _ => return Err(format!("`{text}` is not HOST[:CONTAINER][:rwm]")),
    };
    options.host.devices.push(Device {
        path_on_host: host.into(),
        path_in_container: absolute(container)?,
        cgroup_permissions: mode.into(),
    });
    Ok(())
}

pub fn gpus(text: &str) -> Result<DeviceRequest, String> {
    let mut request = DeviceRequest::default();
    let mut count = None;
    let mut capabilities = Vec::new();
    for field in fields(text)? {
        match field.split_once('=').unwrap_or(("count", &field)) {
            ("count", "all") => count = Some(-1),
            ("count", number) => count = Some(integer(number)?),
            ("driver", driver) => request.driver = driver.into(),
            ("device", ids) => request.device_ids = ids.split(',').map(str::to_owned).collect(),
            ("capabilities", names) => capabilities = names.split(',').map(str::to_owned).collect(),
            ("options", pairs) => request.options = fields(pairs)?.iter().map(|text| pair(text, '=')).collect(),
            (key, _) => return Err(format!("unknown key `{key}`")),
        }
    }
    request.count = match (count, request.device_ids.is_empty()) {
        (Some(_), false) => {
            return Err(r#"a count cannot go together with devices; list them as '"device=0,1"'"#.into());
        }
        (count, true) => count.unwrap_or(1),
        (None, false) => 0,
    };
    capabilities.push("gpu".into());
    request.capabilities = vec![capabilities];
    Ok(request)
}
