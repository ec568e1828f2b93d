//! Ends runs at seeded random moments, in every way, and counts what is left. See `scripts/chaos`.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM};

use crate::support::*;

/// A line of the log that opens each stage. The blow comes a random moment after it.
const STAGES: [&str; 11] = [
    "",
    "jobrun: log:",
    "fetching",
    "image: pull",
    "unpacked",
    "==> build",
    "<== build",
    "devices: took",
    "==> test",
    "<== test",
    "jobrun: job ",
];
/// The same for a wrapped command.
const WRAP_STAGES: [&str; 6] = ["", "jobrun: run", "<network>", "<plain>", "<cards>", "<done>"];
/// One round in this many runs a wrapped command in place of a job.
const WRAP_EVERY: u64 = 3;
const WORKERS: u64 = 2;
/// What is still running after this long counts as left.
const UNAIDED: Duration = Duration::from_secs(20);
/// A process may start, and a call that the engine was working on take effect, this long after jobrun has gone.
const SETTLING: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Blow {
    Signal(Signal),
    KillGroup,
    /// jobrun and its watchdog at once, so that only the sweep can remove files.
    KillFamily,
    KillDockerd,
    /// jobrun, its watchdog, the engine and its containers.
    PowerCut,
    FullDisk(Signal),
    /// The engine hangs for this long. The job must pass.
    StopDockerd(Duration),
    /// The engine takes no new connection for this long. The job must pass.
    HideSocket(Duration),
}

impl Blow {
    /// Whether it leaves nothing that could clean up, or no room to do that in.
    fn needs_gc(self) -> bool {
        matches!(self, Self::KillFamily | Self::KillDockerd | Self::PowerCut | Self::FullDisk(_))
    }
}

fn blow_for(rng: &mut fastrand::Rng) -> Blow {
    let outage = Duration::from_millis(rng.u64(100..2000));
    match rng.u8(..24) {
        0 => Blow::KillDockerd,
        1 => Blow::PowerCut,
        2..=4 => Blow::FullDisk(rng.choice([SIGTERM, SIGKILL]).unwrap()),
        5..=7 => Blow::KillGroup,
        8..=9 => Blow::KillFamily,
        10..=11 => Blow::StopDockerd(outage),
        12..=13 => Blow::HideSocket(outage),
        _ => Blow::Signal(rng.choice([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGKILL]).unwrap()),
    }
}

#[derive(Debug, Default)]
struct Tally {
    /// What should not have been left, and jobs that should have passed.
    left: Vec<String>,
    /// For each round with a blow that needs `gc`, how many things there were before it.
    left_for_gc: Vec<usize>,
    /// From a kill of jobrun until the job's last process had gone.
    slowest_kill: Duration,
    slowest_wrap_kill: Duration,
    /// From a signal until jobrun's exit.
    slowest_cancel: Duration,
}

/// One worker's machine: an engine, a small disk for the home, and the services that a job uses.
struct Rig {
    engine: Engine,
    disk: Disk,
    seconds: String,
    _services: (GitHub, Server, GitServer, Registry),
    sandbox: Sandbox,
}

impl Rig {
    fn new() -> Self {
        let sandbox = Sandbox::unprivileged();
        let seconds = unique_seconds();
        let engine = Engine::private(&sandbox);
        let disk = Disk::mount(&sandbox, "home", "size=32m");
        sandbox.sh("mkdir top; (cd top; seq 300 | xargs touch); tar -c top | zstd -q >a.tar.zst");
        sandbox.sh("git init -q git/r; git -C git/r commit -q --allow-empty -m x");
        let archive = std::fs::read(sandbox.path("a.tar.zst")).unwrap();
        let store = Server::start(move |_| Reply::new(200, &*archive));
        let github = GitHub::start(&sandbox);
        let git = GitServer::start(&sandbox);
        let registry = Registry::start(&sandbox);
        sandbox.write(".docker/config.json", registry::login(&registry.host).to_string());
        let rack = Rack::new(&sandbox);
        let mut config = rack.config();
        config["limits"] = serde_json::json!({"min_free": "1m"});
        sandbox.env("DOCKER_HOST", engine.address()).config(&config.to_string()).job(&format!(
            "devices: {{kind: {}, count: 4}}\nrepo: o/r\nartifacts: ['top/1?']\ncontainer: {{image: '{}/team/image', pull: always}}
sources: {{a: {{archive: '{}/${{{{ pr.sha }}}}'}}, b: {{git: '{}r', into: b}}}}\nphases:
  - name: build
    run: mkdir d; touch d/f; chmod 000 d/f d; (trap '' TERM; exec setsid sleep {seconds}) &
  - name: test
    needs_devices: true
    run: (trap '' TERM; exec setsid sleep {seconds}) & (while :; do echo x >>busy; sleep 0.02; done) & seq 20000; sleep 0.1",
            rack.kind, registry.host, store.url, git.url
        ));
        let linger = format!("(trap \"\" TERM; exec setsid sleep {seconds}) &");
        sandbox.write(
            "workflow.sh",
            format!(
                "echo jobrun: run $JOBRUN_RUN_ID; {linger}
docker network create own; echo '<network>'
docker run -d $1 -v /nameless test/full sh -c '{linger} sleep {seconds}'; echo '<plain>'
docker run -d $1 --name cards --device {0}/card0 --device {0}/card1 test/full sleep {seconds}; echo '<cards>'
docker exec cards sh -c '{linger} sleep 0.1'; echo '<done>'",
                rack.nodes
            ),
        );
        Self { engine, disk, seconds, _services: (github, store, git, registry), sandbox }
    }

    fn round(&self, seed: u64, tally: &mut Tally) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let is_wrapped = seed.is_multiple_of(WRAP_EVERY);
        let blow = blow_for(&mut rng);
        let pids = if rng.bool() { "--pid=host" } else { "--shm-size=64m" };
        let (stage, line) = match is_wrapped {
            true => (
                WRAP_STAGES[(seed / WRAP_EVERY) as usize % WRAP_STAGES.len()],
                format!("wrap -- bash -e workflow.sh {pids}"),
            ),
            false => (STAGES[seed as usize % STAGES.len()], format!("job.yml --pr 1234 --docker-options {pids}")),
        };
        let mut started = self.sandbox.start(&line);
        started.wait_for(stage);
        std::thread::sleep(Duration::from_micros(2u64.pow(rng.u32(9..18)) + rng.u64(..500)));
        let struck = self.strike(&started, blow);
        let ran = started.wait();
        let exited = struck.elapsed();
        if blow == Blow::KillDockerd {
            // As systemd does. Until then, nothing can tell a container that its engine has gone.
            self.engine.restart();
        }
        // A wrapped command and its containers have no tether, so only the sweep can end them then.
        let ends_at_gc = is_wrapped && matches!(blow, Blow::KillFamily | Blow::PowerCut);
        let ended = match blow {
            _ if ends_at_gc => Some(Duration::ZERO),
            Blow::KillDockerd => self.end_of_processes(Instant::now()),
            _ => self.end_of_processes(struck),
        };
        match ran.code {
            None if is_wrapped => tally.slowest_wrap_kill = tally.slowest_wrap_kill.max(ended.unwrap_or(UNAIDED)),
            None => tally.slowest_kill = tally.slowest_kill.max(ended.unwrap_or(UNAIDED)),
            Some(130) => tally.slowest_cancel = tally.slowest_cancel.max(exited),
            Some(_) => {}
        }
        let mut left = Vec::from_iter(ended.is_none().then(|| "a running process".to_owned()));
        // An engine that is away at the first call is passed over at once, for the next runner.
        let has_reached_engine =
            ran.stdout.contains("engine: Docker") || is_wrapped && matches!(blow, Blow::StopDockerd(_));
        if matches!(blow, Blow::StopDockerd(_) | Blow::HideSocket(_)) && has_reached_engine && ran.code != Some(0) {
            left.push(format!("the job died: {}", ran.result["reason"]));
        }
        if blow == Blow::PowerCut {
            self.engine.up();
        }
        let program = self.sandbox.path("jobrun").display().to_string();
        // The watchdog has another name, so it is known by its program.
        let programs =
            || std::fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| entry.path().join("exe").read_link());
        eventually("the watchdog's end", || !programs().any(|path| path == std::path::Path::new(&program)));
        if blow.needs_gc() {
            tally.left_for_gc.push(self.remains().len());
        } else {
            left.extend(self.remains().iter().map(|thing| format!("before gc: {thing}")));
        }
        // The disk is still full for this.
        let gc = self.sandbox.jobrun("gc");
        left.extend((gc.code != Some(0)).then(|| format!("gc failed: {}", gc.stderr)));
        left.extend(self.remains());
        left.extend(
            (ends_at_gc && self.end_of_processes(Instant::now()).is_none()).then(|| "a process after gc".into()),
        );
        tally.left.extend(left.iter().map(|thing| format!("seed {seed}, {blow:?} after `{stage}`: {thing}")));
        self.sandbox
            .sh(&format!("rm -rf home/filler home/runs/* output {}", if rng.bool() { "home/cache" } else { "" }));
    }

    fn strike(&self, started: &Started, blow: Blow) -> Instant {
        if let Blow::FullDisk(_) = blow {
            self.sandbox.sh("cat /dev/zero >home/filler 2>/dev/null || true");
        }
        let struck = Instant::now();
        match blow {
            Blow::Signal(signal) | Blow::FullDisk(signal) => started.signal(signal),
            Blow::KillGroup => started.signal_group(SIGKILL),
            Blow::KillFamily | Blow::PowerCut => started.kill_with_children(),
            Blow::KillDockerd => self.engine.signal(SIGKILL),
            Blow::StopDockerd(outage) => {
                self.engine.signal(SIGSTOP);
                std::thread::sleep(outage);
                self.engine.signal(SIGCONT);
            }
            Blow::HideSocket(outage) => {
                std::fs::rename(self.engine.socket(), self.engine.path("hidden")).unwrap();
                std::thread::sleep(outage);
                std::fs::rename(self.engine.path("hidden"), self.engine.socket()).unwrap();
            }
        }
        if blow == Blow::PowerCut {
            self.engine.kill();
        }
        struck
    }

    /// How long after the blow the job's processes were gone, and stayed so. None if they never were.
    fn end_of_processes(&self, struck: Instant) -> Option<Duration> {
        let mut gone_since = None;
        while struck.elapsed() < UNAIDED {
            gone_since = (sleepers(&self.seconds) == 0).then(|| gone_since.unwrap_or(struck.elapsed()));
            if gone_since.is_some_and(|since| struck.elapsed() > since + SETTLING) {
                return gone_since;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        None
    }

    fn remains(&self) -> Vec<String> {
        let mut left = Vec::new();
        for list in [
            "ps -a --format {{.Names}}",
            "volume ls -q",
            "network ls -q -f type=custom",
            "images -q -f label=jobrun.run",
        ] {
            left.extend(self.engine.docker(list).lines().map(|name| format!("on the engine: {name}")));
        }
        let strays = "ls -d work/* trash/* cache/trash/* 2>/dev/null || true; for e in cache/sources-v1/*; do [ ! -e $e -o -s $e/entry.json ] || echo $e; done; for r in runs/*/; do [ ! -d $r -o -s $r/result.json ] || echo $r; done";
        left.extend(
            sh(&self.disk.0, &format!("mkdir -p work; {strays}; rmdir work || true")).lines().map(str::to_owned),
        );
        left
    }
}

#[test]
fn chaos_leaves_nothing() {
    let rounds: u64 =
        std::env::var("JOBRUN_CHAOS_ROUNDS").map_or(STAGES.len() as u64, |rounds| rounds.parse().unwrap());
    // For repeating one round that went wrong.
    let only: Option<u64> = std::env::var("JOBRUN_CHAOS_SEED").ok().map(|seed| seed.parse().unwrap());
    let tallies: Vec<Tally> = std::thread::scope(|scope| {
        let work = |first: u64| {
            // Each worker is a machine, with a queue of its own.
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
            sh("/".as_ref(), "mount -n -t tmpfs -o mode=1777 tmpfs /var/tmp");
            let rig = Rig::new();
            let mut tally = Tally::default();
            (first..rounds).step_by(WORKERS as usize).for_each(|seed| rig.round(only.unwrap_or(seed), &mut tally));
            tally
        };
        let workers: Vec<_> = (0..WORKERS).map(|first| scope.spawn(move || work(first))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    let slowest = |of: fn(&Tally) -> Duration| tallies.iter().map(of).max().unwrap_or_default();
    let left: Vec<_> = tallies.iter().flat_map(|tally| tally.left.clone()).collect();
    let for_gc: Vec<usize> = tallies.iter().flat_map(|tally| tally.left_for_gc.clone()).collect();
    println!("{} things left in {rounds} rounds", left.len());
    println!("{} things before gc, in the {} rounds whose blow needs it", for_gc.iter().sum::<usize>(), for_gc.len());
    println!("slowest end of the job's processes after a kill: {:.2?}", slowest(|tally| tally.slowest_kill));
    println!("the same for a wrapped command: {:.2?}", slowest(|tally| tally.slowest_wrap_kill));
    println!("slowest exit after a signal: {:.2?}", slowest(|tally| tally.slowest_cancel));
    assert!(left.is_empty(), "{}", left.join("\n"));
}
