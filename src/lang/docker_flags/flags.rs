//! The table of flags, and the walk over a command line's words.

use Action::{IgnoredSwitch, IgnoredValue, Switch, Value};

use super::{Given, Refusal, RunOptions, mounts, values};
use crate::{
    base::{
        environment::assignment,
        invalid::{Invalid, nearest},
        units::{parse_bool, parse_size},
    },
    lang::expr::LATE,
};

type Applied = Result<(), String>;

#[derive(Clone, Copy)]
enum Action {
    Switch(fn(&mut RunOptions) -> &mut bool),
    Value(fn(&mut RunOptions, &str) -> Applied),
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
    (&["--volume", "-v"], Value(mounts::volume)),
    (&["--mount"], Value(|o, v| add(&mut o.host.mounts, mounts::mount(v)?))),
    (&["--tmpfs"], Value(|o, v| add(&mut o.host.tmpfs, values::pair(v, ':')))),
    (&["--volumes-from"], Value(|o, v| add(&mut o.host.volumes_from, v.into()))),
    (&["--read-only"], Switch(|o| &mut o.host.readonly_rootfs)),
    (&["--env", "-e"], Value(|o, v| add(&mut o.env, values::named(assignment(v)?)?))),
    (&["--env-file"], Value(values::env_file)),
    (&["--label", "-l"], Value(|o, v| add(&mut o.labels, values::label(v)?))),
    (&["--workdir", "-w"], Value(|o, v| set(&mut o.workdir, Some(values::absolute(v)?)))),
    (&["--user", "-u"], Value(|o, v| set(&mut o.user, Some(v.into())))),
    (&["--hostname", "-h"], Value(|o, v| set(&mut o.hostname, Some(v.into())))),
    (&["--privileged"], Switch(|o| &mut o.host.privileged)),
    (&["--cap-add"], Value(|o, v| add(&mut o.host.cap_add, v.into()))),
    (&["--cap-drop"], Value(|o, v| add(&mut o.host.cap_drop, v.into()))),
    (&["--security-opt"], Value(|o, v| add(&mut o.host.security_opt, values::security_option(v)?))),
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

pub fn apply(options: &mut RunOptions, words: &[String]) -> Result<(), Refusal> {
    let mut rest = words.iter().map(String::as_str);
    while let Some(word) = rest.next() {
        apply_word(options, word, &mut rest).map_err(|error| Refusal { word: word.to_owned(), error })?;
    }
    Ok(())
}

fn apply_word<'a>(
    options: &mut RunOptions,
    word: &'a str,
    rest: &mut impl Iterator<Item = &'a str>,
) -> Result<(), Invalid> {
    // In a preview, words that are not known yet stand as they were written.
    if is_late(word) && !word.starts_with('-') {
        options.given.push(Given { flag: "", value: Some(word.to_owned()) });
        return Ok(());
    }
    if word.starts_with("--") {
        let (flag, attached) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        return apply_flag(options, flag, attached, rest);
    }
    let Some(mut letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()).map(str::chars) else {
        let error = Invalid::new(format!("`{word}` is not a `docker run` flag"));
        return Err(error.help("options hold flags only; the image and the commands have keys of their own"));
    };
    while let Some(letter) = letters.next() {
        let (flag, tail) = (format!("-{letter}"), letters.as_str());
        if tail.starts_with('=') || matches!(find(&flag)?.1, Value(_) | IgnoredValue) {
            let attached = tail.strip_prefix('=').or(Some(tail).filter(|tail| !tail.is_empty()));
            return apply_flag(options, &flag, attached, rest);
        }
        apply_flag(options, &flag, None, rest)?;
    }
    Ok(())
}

fn is_late(word: &str) -> bool {
    word.contains(LATE)
}

fn find(flag: &str) -> Result<(&'static str, Action), Invalid> {
    let found = FLAGS.iter().find(|(spellings, _)| spellings.contains(&flag));
    found.map(|(spellings, action)| (spellings[0], *action)).ok_or_else(|| {
        let error = Invalid::new(format!("jobrun does not support the `docker run` flag `{flag}`"));
        error.suggest(flag, FLAGS.iter().map(|(spellings, _)| spellings[0]))
    })
}

fn apply_flag<'a>(
    options: &mut RunOptions,
    flag: &str,
    attached: Option<&'a str>,
    rest: &mut impl Iterator<Item = &'a str>,
) -> Result<(), Invalid> {
    let (long, action) = find(flag)?;
    let wrong = |why| Invalid::new(format!("{flag}: {why}"));
    let mut value = || attached.or_else(|| rest.next()).ok_or_else(|| Invalid::new(format!("{flag} needs a value")));
    let value = match action {
        IgnoredSwitch => return Ok(()),
        IgnoredValue => return value().map(drop),
        Switch(field) => {
            *field(options) = attached.map_or(Ok(true), parse_bool).map_err(wrong)?;
            attached
        }
        Value(apply) => {
            let value = value()?;

            apply(options, value).or_else(|why| if is_late(value) { Ok(()) } else { Err(wrong(why)) })?;
            Some(value)
        }
    };
    options.given.push(Given { flag: long, value: value.map(str::to_owned) });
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
        Ok((_, Switch(_) | Value(_))) => Support::Full,
        Ok(_) => Support::Needless,
        Err(_) => Support::None(nearest(flag, FLAGS.iter().map(|(spellings, _)| spellings[0]))),
    }
}

/// A flag, by its long name if jobrun knows it, and its value.
pub type Flag = (String, Option<String>);

/// Parts the flags of `docker run`, whether or not jobrun supports them, from the image and the command.
pub fn leading_flags(words: &[String]) -> Result<(Vec<Flag>, &[String]), Invalid> {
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
    let (mut flags, mut rest) = (Vec::new(), words.iter());
    let mut bundled: Option<String> = None;
    while let Some(word) = bundled.take().or_else(|| {
        rest.as_slice()
            .first()
            .filter(|word| word.starts_with('-') && word.len() > 1)
            .and_then(|_| rest.next().cloned())
    }) {
        let (name, tail) = word.split_at(if word.starts_with("--") {
            word.find('=').unwrap_or(word.len())
        } else {
            word.ceil_char_boundary(2)
        });
        let (long, takes_value) = find(name).map_or((name, !OTHER_SWITCHES.contains(&name)), |(long, action)| {
            (long, matches!(action, Value(_) | IgnoredValue))
        });
        let value = match tail.strip_prefix('=') {
            Some(value) => Some(value.to_owned()),
            None if takes_value && tail.is_empty() => {
                Some(rest.next().ok_or_else(|| Invalid::new(format!("{name} needs a value")))?.clone())
            }
            None if takes_value => Some(tail.to_owned()),
            None => {
                bundled = (!tail.is_empty()).then(|| format!("-{tail}"));
                None
            }
        };
        flags.push((long.to_owned(), value));
    }
    Ok((flags, rest.as_slice()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<RunOptions, String> {
        let mut options = RunOptions::default();
        options.extend(&shlex::split(line).unwrap()).map_err(|refusal| refusal.error.to_string())?;
        Ok(options)
    }

    #[test]
    fn pasted_flags_are_harmless() {
        let options = read("-d -it --rm --name x --entrypoint=/bin/bash -dite A=1 -m64m").unwrap();
        let given: Vec<_> = options.given.iter().map(|given| (given.flag, given.value.as_deref())).collect();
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
