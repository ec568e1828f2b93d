//! The table of flags, and the walk over a command line's words.

use std::fmt::Debug;

use Action::{IgnoredSwitch, IgnoredValue, LocalValue, Switch, Value};

use super::{
    mounts,
    options::{Given, RunOptions},
    values,
};
use crate::{
    base::{Environment, Invalid, nearest, parse_bool, parse_size},
    lang::expr::Resolved,
};

type Applied = Result<(), String>;

#[derive(Clone, Copy)]
enum Action {
    Switch(fn(&mut RunOptions) -> &mut bool),
    Value(fn(&mut RunOptions, &str) -> Applied),
    /// The value may name a local file or a variable.
    LocalValue(fn(&mut RunOptions, &str, &Environment) -> Applied),
    /// jobrun decides this itself, so a pasted flag does no harm.
    IgnoredSwitch,
    IgnoredValue,
}

fn set<T>(field: &mut T, value: T) -> Applied {
    *field = value;
    Ok(())
}

fn add<T>(list: &mut impl Extend<T>, item: T) -> Applied {
    list.extend([item]);
    Ok(())
}

/// Each flag's spellings, the usual long one first.
const FLAGS: &[(&[&str], Action)] = &[
    (&["--volume", "-v"], LocalValue(mounts::volume)),
    (&["--mount"], LocalValue(|o, v, e| add(&mut o.host.mounts, mounts::mount(v, e)?))),
    (&["--tmpfs"], Value(|o, v| add(&mut o.host.tmpfs, values::pair(v, ':')))),
    (&["--volumes-from"], Value(|o, v| add(&mut o.host.volumes_from, v.into()))),
    (&["--read-only"], Switch(|o| &mut o.host.readonly_rootfs)),
    (&["--env", "-e"], LocalValue(|o, v, e| add(&mut o.env, values::named(e.assignment(v)?)?))),
    (&["--env-file"], LocalValue(values::env_file)),
    (&["--label", "-l"], Value(|o, v| add(&mut o.labels, values::label(v)?))),
    (&["--workdir", "-w"], Value(|o, v| set(&mut o.workdir, Some(values::absolute(v)?)))),
    (&["--user", "-u"], Value(|o, v| set(&mut o.user, Some(v.into())))),
    (&["--hostname", "-h"], Value(|o, v| set(&mut o.hostname, Some(v.into())))),
    (&["--privileged"], Switch(|o| &mut o.host.privileged)),
    (&["--cap-add"], Value(|o, v| add(&mut o.host.cap_add, v.into()))),
    (&["--cap-drop"], Value(|o, v| add(&mut o.host.cap_drop, v.into()))),
    (&["--security-opt"], LocalValue(|o, v, e| add(&mut o.host.security_opt, values::security_option(v, e)?))),
    (&["--group-add"], Value(|o, v| add(&mut o.host.group_add, v.into()))),
    (&["--device"], Value(values::device)),
    (&["--device-cgroup-rule"], Value(|o, v| add(&mut o.host.device_cgroup_rules, v.into()))),
    (&["--gpus"], Value(|o, v| add(&mut o.host.device_requests, values::gpus(v)?))),
    (&["--runtime"], Value(|o, v| set(&mut o.host.runtime, v.into()))),
    (&["--network", "--net"], Value(|o, v| set(&mut o.host.network_mode, v.into()))),
    (&["--add-host"], Value(|o, v| add(&mut o.host.extra_hosts, values::extra_host(v)?))),
    (&["--dns"], Value(|o, v| add(&mut o.host.dns, values::address(v)?))),
    (&["--dns-search"], Value(|o, v| add(&mut o.host.dns_search, v.into()))),
    (&["--dns-option", "--dns-opt"], Value(|o, v| add(&mut o.host.dns_options, v.into()))),
    (&["--pid"], Value(|o, v| set(&mut o.host.pid_mode, values::namespace(v, &["host", "container:"])?))),
    (&["--ipc"], Value(|o, v| set(&mut o.host.ipc_mode, values::namespace(v, values::IPC_MODES)?))),
    (&["--uts"], Value(|o, v| set(&mut o.host.uts_mode, values::namespace(v, &["host"])?))),
    (&["--userns"], Value(|o, v| set(&mut o.host.userns_mode, values::namespace(v, &["host"])?))),
    (&["--sysctl"], Value(|o, v| add(&mut o.host.sysctls, values::pair(v, '=')))),
    (&["--shm-size"], Value(|o, v| set(&mut o.host.shm_size, parse_size(v)?))),
    (&["--memory", "-m"], Value(|o, v| set(&mut o.host.memory, parse_size(v)?))),
    (&["--memory-reservation"], Value(|o, v| set(&mut o.host.memory_reservation, parse_size(v)?))),
    (
        &["--memory-swap"],
        Value(|o, v| set(&mut o.host.memory_swap, if v == "-1" { -1 } else { parse_size(v)? as i64 })),
    ),
    (&["--cpus"], Value(|o, v| set(&mut o.host.nano_cpus, values::nano_cpus(v)?))),
    (&["--cpu-shares", "-c"], Value(|o, v| set(&mut o.host.cpu_shares, values::integer(v)?))),
    (&["--cpuset-cpus"], Value(|o, v| set(&mut o.host.cpuset_cpus, v.into()))),
    (&["--cpuset-mems"], Value(|o, v| set(&mut o.host.cpuset_mems, v.into()))),
    (&["--pids-limit"], Value(|o, v| set(&mut o.host.pids_limit, Some(values::integer(v)?)))),
    (&["--ulimit"], Value(values::ulimit)),
    (&["--detach", "-d"], IgnoredSwitch),
    (&["--interactive", "-i"], IgnoredSwitch),
    (&["--tty", "-t"], IgnoredSwitch),
    (&["--rm"], IgnoredSwitch),
    (&["--init"], IgnoredSwitch),
    (&["--name"], IgnoredValue),
    (&["--entrypoint"], IgnoredValue),
];

/// Flags of `docker run` that jobrun does not support, and that take no value.
const OTHER_SWITCHES: [&str; 9] = [
    "-P",
    "--publish-all",
    "-q",
    "--quiet",
    "--no-healthcheck",
    "--oom-kill-disable",
    "--sig-proxy",
    "--disable-content-trust",
    "--use-api-socket",
];

/// What to do in place of a flag that jobrun does not support.
const ALTERNATIVES: [(&[&str], &str); 6] = [
    (&["--pull"], "use the key `container.pull`"),
    (
        &["--publish", "-p", "--publish-all", "-P", "--expose"],
        "phases share one container; from outside it, use `--network host`",
    ),
    (&["--restart"], "use a phase's `retry`"),
    (&["--stop-timeout", "--stop-signal"], "leave it out: a phase gets TERM, and then KILL"),
    (&["--log-driver", "--log-opt"], "leave it out: jobrun keeps the log"),
    (&["--platform"], "pull the image for that platform beforehand, or name it by its digest"),
];

/// The flag's long name, and what it does.
fn find(flag: &str) -> Result<(&'static str, Action), Invalid> {
    let found = FLAGS.iter().find(|(spellings, _)| spellings.contains(&flag));
    found.map(|(spellings, action)| (spellings[0], *action)).ok_or_else(|| {
        let error = Invalid::new(format!("jobrun does not support the `docker run` flag `{flag}`"));
        match ALTERNATIVES.iter().find(|(spellings, _)| spellings.contains(&flag)) {
            Some((_, alternative)) => error.help(*alternative),
            None => error.suggest(flag, FLAGS.iter().map(|(spellings, _)| spellings[0])),
        }
    })
}

fn takes_value(flag: &str) -> bool {
    match find(flag) {
        Ok((_, action)) => matches!(action, Value(_) | LocalValue(_) | IgnoredValue),
        Err(_) => !OTHER_SWITCHES.contains(&flag),
    }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() > 1
}

/// The flags in one word, such as `--memory=1g` or `-dim1g`, each with the value that the word gives it.
fn flags_in(word: &str) -> Vec<(String, Option<&str>)> {
    if word.starts_with("--") {
        return match word.split_once('=') {
            Some((flag, value)) => vec![(flag.to_owned(), Some(value))],
            None => vec![(word.to_owned(), None)],
        };
    }
    let mut flags = Vec::new();
    let mut letters = word.chars();
    letters.next();
    while let Some(letter) = letters.next() {
        let flag = format!("-{letter}");
        let rest = letters.as_str();
        if rest.starts_with('=') || (takes_value(&flag) && !rest.is_empty()) {
            flags.push((flag, Some(rest.strip_prefix('=').unwrap_or(rest))));
            break;
        }
        flags.push((flag, None));
    }
    flags
}

fn missing_value(flag: &str) -> Invalid {
    Invalid::new(format!("{flag} needs a value"))
}

pub fn apply(options: &mut RunOptions, words: &[Resolved], environment: &Environment) -> Result<(), FlagError> {
    let mut words = words.iter();
    while let Some(word) = words.next() {
        apply_word(options, word, &mut words, environment)
            .map_err(|error| FlagError { word: word.to_string(), error })?;
    }
    Ok(())
}

fn apply_word<'a>(
    options: &mut RunOptions,
    word: &Resolved,
    next_words: &mut impl Iterator<Item = &'a Resolved>,
    environment: &Environment,
) -> Result<(), Invalid> {
    if !is_flag(word) && word.is_pending() {
        options.given.push(Given { flag: None, value: Some(word.clone()) });
        return Ok(());
    }
    if !is_flag(word) {
        let error = Invalid::new(format!("`{word}` is not a `docker run` flag"));
        return Err(error.help("options hold flags only; the image and the commands have keys of their own"));
    }
    for (flag, attached) in flags_in(word) {
        let (long_name, action) = find(&flag)?;
        let value = match attached {
            Some(text) => Some(word.with_text(text)),
            None if takes_value(&flag) => Some(next_words.next().ok_or_else(|| missing_value(&flag))?.clone()),
            None => None,
        };
        let applied = match action {
            IgnoredSwitch | IgnoredValue => continue,
            Switch(field) => value.as_deref().map_or(Ok(true), parse_bool).map(|on| *field(options) = on),
            Value(apply) => apply(options, value.as_deref().unwrap_or_default()),
            LocalValue(apply) => apply(options, value.as_deref().unwrap_or_default(), environment),
        };
        // A pending value is checked when it is known.
        if !value.as_ref().is_some_and(Resolved::is_pending) {
            applied.map_err(|why| Invalid::new(format!("{flag}: {why}")))?;
        }
        options.given.push(Given { flag: Some(long_name), value });
    }
    Ok(())
}

pub enum Support {
    Full,
    /// jobrun sees to it itself.
    Needless,
    /// With a flag that it may be a slip for.
    None(Option<&'static str>),
}

pub fn support(flag: &str) -> Support {
    match find(flag) {
        Ok((_, Switch(_) | Value(_) | LocalValue(_))) => Support::Full,
        Ok(_) => Support::Needless,
        Err(_) => Support::None(nearest(flag, FLAGS.iter().map(|(spellings, _)| spellings[0]))),
    }
}

/// A flag, by its long name if jobrun knows it, and its value.
pub type Flag = (String, Option<String>);

/// Splits the flags of `docker run`, whether or not jobrun supports them, from the image and the command.
pub fn leading_flags(mut words: &[String]) -> Result<(Vec<Flag>, &[String]), Invalid> {
    let mut flags = Vec::new();
    while let [word, rest @ ..] = words
        && is_flag(word)
    {
        words = rest;
        for (flag, attached) in flags_in(word) {
            let mut value = attached.map(str::to_owned);
            if value.is_none() && takes_value(&flag) {
                value = Some(words.split_off_first().ok_or_else(|| missing_value(&flag))?.clone());
            }
            let long_name = find(&flag).map_or(flag, |(long_name, _)| long_name.to_owned());
            flags.push((long_name, value));
        }
    }
    Ok((flags, words))
}

impl RunOptions {
    /// Adds the flags in `words`. As on a command line, lists grow and single values are replaced.
    pub fn extend(&mut self, words: &[Resolved], environment: &Environment) -> Result<(), FlagError> {
        apply(self, words, environment)
    }

    /// Adds flags that jobrun itself has written, from values that were checked.
    pub fn extend_checked(&mut self, words: &[String]) {
        self.extend(&Resolved::all_known(words), &Environment::default()).expect("jobrun's own flags are valid");
    }
}

/// A flag that cannot be used.
#[derive(Debug)]
pub struct FlagError {
    /// The word to point at.
    pub word: String,
    pub error: Invalid,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{base::Environment, lang::expr::Resolved};

    fn read(line: &str) -> Result<RunOptions, String> {
        let mut options = RunOptions::default();
        options
            .extend(&Resolved::all_known(&shlex::split(line).unwrap()), &Environment::default())
            .map_err(|refusal| refusal.error.to_string())?;
        Ok(options)
    }

    #[test]
    fn pasted_flags_are_harmless() {
        let options = read("-d -it --rm --name x --entrypoint=/bin/bash -dite A=1 -m64m").unwrap();
        let given: Vec<_> = options.given.iter().map(|given| (given.flag.unwrap(), given.value.as_deref())).collect();
        assert_eq!(given, [("--env", Some("A=1")), ("--memory", Some("64m"))]);
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("--privilegd", "did you mean `--privileged`?"),
            ("-p 80:80", "the `docker run` flag `-p`"),
            ("ubuntu bash", "`ubuntu` is not a `docker run` flag"),
            ("--shm-size", "--shm-size needs a value"),
            ("--shm-size lots", "`lots` is not a size"),
            ("-v $PWD:/src", "host_env"),
            ("-v /a:b", "`b` is not an absolute path"),
            ("--mount type=bind,src=/a", "target"),
            ("--ulimit nofile=2:1", "soft limit"),
            ("--gpus count=1,device=0", "together"),
            ("--pid=hots", "host"),
            ("-e GITHUB_TOKEN", "`secrets`"),
            ("--label jobrun.run=x", "jobrun's own"),
        ] {
            let error = read(line).unwrap_err();
            assert!(error.contains(expected), "{line}: {error}");
        }
    }
}
