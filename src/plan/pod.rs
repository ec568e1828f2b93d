//! The job's container as a Kubernetes Job.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Plan, ShellMode, Site, pod_security};
use crate::{
    base::{
        names::{ABOUT_LABEL, BEGAN_LABEL, GROUP_LABEL, RUN_LABEL},
        units::parse_size,
    },
    devices::Count,
    lang::{
        docker_flags::{Given, RunOptions},
        expr::Resolved,
    },
    scripts::{self, CONTROL, Program},
    spec::config::{CacheStore, ClusterConfig},
};

/// For the last phases and the artifacts.
const DEADLINE_MARGIN: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub struct PodPlan {
    pub manifest: Value,
    /// The same for a namespace with the `restricted` security policy, if the job can run like that.
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    pub restricted: Option<Value>,
    /// How many the pod asks for.
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    pub cards: usize,
}

/// The pod's volumes, and where the container has them.
#[derive(Default)]
struct Storage {
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl Storage {
    /// A later mount at the same place replaces an earlier one.
    fn add(&mut self, target: &str, mut volume: Value, read_only: bool) {
        let name = format!("v{}", self.volumes.len());
        volume["name"] = name.clone().into();
        self.volumes.push(volume);
        self.mounts.retain(|mount| mount["mountPath"] != target);
        self.mounts.push(json!({"name": name, "mountPath": target, "readOnly": read_only.then_some(true)}));
    }

    fn add_memory(&mut self, target: &str, bytes: u64) {
        let limit = (bytes > 0).then(|| bytes.to_string());
        self.add(target, json!({"emptyDir": {"medium": "Memory", "sizeLimit": limit}}), false);
    }

    fn add_own(&mut self, site: &Site, store: Option<&CacheStore>) {
        self.add(&site.container.workdir, json!({"emptyDir": {}}), false);
        self.add_memory(CONTROL, 0);
        self.add("/jobrun-home", json!({"emptyDir": {}}), false);
        // A pod that names one claim twice does not start.
        if let Some(CacheStore::Claim(claim)) = store.filter(|_| !site.caches.is_empty()) {
            self.volumes.push(json!({"name": "caches", "persistentVolumeClaim": {"claimName": claim}}));
        }
        for cache in &site.caches {
            match store {
                None => self.add(&cache.path, json!({"emptyDir": {}}), false),
                Some(CacheStore::Claim(_)) => {
                    self.mounts.push(json!({"name": "caches", "mountPath": cache.path, "subPath": cache.key}))
                }
                Some(CacheStore::HostPath(top)) => {
                    let folder = json!({"path": format!("{top}/{}", cache.key), "type": "DirectoryOrCreate"});
                    self.add(&cache.path, json!({"hostPath": folder}), false)
                }
            }
        }
    }

    fn add_asked(&mut self, options: &RunOptions) {
        let host = &options.host;
        if host.shm_size > 0 && host.ipc_mode != "host" {
            self.add_memory("/dev/shm", host.shm_size);
        }
        for bind in &host.binds {
            let parts: Vec<&str> = bind.split([':', ',']).collect();
            self.add(parts[1], json!({"hostPath": {"path": parts[0]}}), parts[2..].contains(&"ro"));
        }
        for mount in &host.mounts {
            match mount.kind.as_str() {
                "bind" => self.add(&mount.target, json!({"hostPath": {"path": mount.source}}), mount.read_only),
                "tmpfs" => self.add_memory(&mount.target, mount.size()),
                _ => self.add(&mount.target, json!({"emptyDir": {}}), mount.read_only),
            }
        }
        for (target, flags) in &host.tmpfs {
            let size = flags.split(',').find_map(|flag| parse_size(flag.strip_prefix("size=")?).ok());
            self.add_memory(target, size.unwrap_or_default());
        }
        options.anonymous_volumes.iter().for_each(|target| self.add(target, json!({"emptyDir": {}}), false));
    }
}

/// Whether a pod can do what the flag says.
fn has_meaning(given: &Given) -> bool {
    if given.value.as_ref().is_some_and(Resolved::is_pending) {
        return true;
    }
    let flag = given.flag.unwrap_or_default();
    let value = given.value.as_deref().unwrap_or_default();
    let mut alone = RunOptions::default();
    match flag {
        "--privileged" | "--cap-add" | "--cap-drop" | "--read-only" | "--user" | "--env" | "--env-file"
        | "--workdir" => true,
        "--shm-size" | "--tmpfs" | "--memory" | "--memory-reservation" | "--cpus" => true,
        "--network" => ["host", "bridge", "default"].contains(&value),
        "--pid" | "--ipc" => ["host", "private", "shareable", ""].contains(&value),
        "--security-opt" => pod_security::can_translate(value),
        "--group-add" => value.parse::<u32>().is_ok(),
        "--add-host" => !value.ends_with("host-gateway"),
        "--volume" | "--mount" => {
            alone.extend(&Resolved::all_known(&[flag.into(), value.into()])).is_ok() && alone.mounts_are_plain()
        }
        _ => false,
    }
}

/// `UID`, `UID:GID` or `host`. A pod cannot be given a name.
fn ids_of(user: &str) -> Option<(u32, Option<u32>)> {
    match user.split_once(':') {
        None if user == "host" => Some((nix::unistd::getuid().as_raw(), Some(nix::unistd::getgid().as_raw()))),
        None if user == "root" => Some((0, Some(0))),
        None => Some((user.parse().ok()?, None)),
        Some((uid, gid)) => Some((uid.parse().ok()?, Some(gid.parse().ok()?))),
    }
}

/// Kubernetes expands `$(NAME)` in commands and variables, and turns `$$` into `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn container(site: &Site, cards: Option<(String, usize)>, mounts: &[Value]) -> Value {
    let (plan, host) = (&site.container, &site.container.options.host);
    let bytes = |bytes: u64| (bytes > 0).then(|| bytes.to_string());
    let cpus = (host.nano_cpus > 0).then(|| format!("{}m", (host.nano_cpus / 1_000_000).max(1)));
    let mut limits = json!({"memory": bytes(host.memory), "cpu": cpus});
    cards.into_iter().for_each(|(resource, count)| limits[resource] = count.to_string().into());
    // A vendor's image asks its runtime for every card of the node, unless this says otherwise.
    let hidden = site.hidden_kinds().filter_map(|kind| Some((kind.runtime_env.as_deref()?, kind.no_cards.as_str())));
    let hidden =
        hidden.filter(|(name, _)| Some(*name) != site.runtime_variable() && !plan.options.env.contains_key(*name));
    let given = plan.options.env.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
    let env = hidden.chain(given);
    json!({
        "name": "job",
        "image": plan.image,
        "imagePullPolicy": match plan.pull {
            crate::spec::job::PullPolicy::Missing => "IfNotPresent",
            crate::spec::job::PullPolicy::Always => "Always",
            crate::spec::job::PullPolicy::Never => "Never",
        },
        "command": ["/bin/sh", "-c", literal(&Program::new().then(scripts::AWAIT_OWNER).text())],
        "stdin": true,
        "stdinOnce": true,
        "env": env.map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Value>(),
        "resources": {"limits": limits, "requests": {"memory": bytes(host.memory_reservation)}},
        "securityContext": pod_security::container_context(host),
        "volumeMounts": mounts,
    })
}

/// A cache's folder is made by root, and holds what other users' runs wrote.
fn cache_opener(site: &Site, uid: u32, job: &Value) -> Value {
    let paths: Vec<&str> = site.caches.iter().map(|cache| cache.path.as_str()).collect();
    let is_cache = |mount: &&Value| paths.iter().any(|path| mount["mountPath"] == *path);
    let program = Program::new().set("owner", uid).list("trees", &paths).then(scripts::HAND_OVER);
    json!({
        "name": "caches",
        "image": job["image"],
        "imagePullPolicy": job["imagePullPolicy"],
        "command": ["/bin/sh", "-c", literal(&program.text())],
        "securityContext": {"runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": job["volumeMounts"].as_array().into_iter().flatten().filter(is_cache).collect::<Vec<_>>(),
    })
}

fn pod_spec(site: &Site, cluster: &ClusterConfig, cards: Option<(String, usize)>) -> Value {
    let (options, mut storage) = (&site.container.options, Storage::default());
    storage.add_own(site, cluster.caches.as_ref());
    storage.add_asked(options);
    let (host, job) = (&options.host, container(site, cards, &storage.mounts));
    let (uid, gid) = site.container.user.as_deref().and_then(ids_of).unzip();
    let opener = uid.filter(|uid| *uid != 0 && cluster.caches.is_some() && !site.caches.is_empty());
    let alias = |entry: &String| entry.split_once(':').map(|(name, ip)| json!({"ip": ip, "hostnames": [name]}));
    let on_host = |mode: &str| (mode == "host").then_some(true);
    json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 2,
        "enableServiceLinks": false,
        "automountServiceAccountToken": cluster.service_account.is_none().then_some(false),
        "serviceAccountName": cluster.service_account,
        "imagePullSecrets": cluster.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "nodeSelector": cluster.node_selector,
        "tolerations": cluster.tolerations,
        "runtimeClassName": cluster.runtime_class,
        "schedulerName": cluster.scheduler_name,
        "priorityClassName": cluster.priority_class,
        "hostNetwork": on_host(&host.network_mode),
        "hostIPC": on_host(&host.ipc_mode),
        "hostPID": on_host(&host.pid_mode),
        // So that the pod has a first process that waits for orphans.
        "shareProcessNamespace": (host.pid_mode != "host").then_some(true),
        "hostAliases": host.extra_hosts.iter().filter_map(alias).collect::<Value>(),
        "securityContext": {
            "runAsUser": uid,
            "runAsGroup": gid.flatten(),
            "supplementalGroups": host.group_add.iter().flat_map(|id| id.parse::<u32>()).collect::<Value>(),
        },
        "initContainers": opener.map(|uid| [cache_opener(site, uid, &job)]),
        "containers": [job],
        "volumes": storage.volumes,
    })
}

fn merged(configured: &IndexMap<String, String>, mut own: Value) -> Value {
    for (name, value) in configured {
        own[name] = value.as_str().into();
    }
    own
}

/// Drops what is not set. An empty `emptyDir` says something.
fn prune(value: &mut Value) {
    let is_unset = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(map) => map.retain(|key, item| {
            prune(item);
            key == "emptyDir" || !is_unset(item)
        }),
        _ => {}
    }
}

impl Plan {
    /// An error says what the job asks for that no pod can do.
    pub(super) fn pod(&self, site: &Site, cluster: &ClusterConfig) -> Result<PodPlan, String> {
        let cards = site.devices.as_ref().map(|devices| {
            let kind = &devices.kind.name;
            let resource = cluster.resources.get(kind.as_str()).or(devices.kind.resource.as_ref());
            let count = match devices.count {
                Count::Exactly(count) => Some(count),
                Count::All => devices.listed.as_ref().map(Vec::len),
            };
            Ok::<_, String>((
                resource.ok_or(format!("the kind {kind} has no `resource`"))?.clone(),
                count
                    .ok_or(format!("`count: all` needs the runner to say how many, as in `devices: {{{kind}: 8}}`"))?,
            ))
        });
        let cards = self.check_fit(site).and(cards.transpose())?;
        let for_cards = site.devices.as_ref().map(|devices| devices.wait).unwrap_or_default();
        let waiting = site.longest_source_wait() + for_cards + cluster.start_timeout;
        let running = self.timeout * if self.request.shell == ShellMode::None { 1 } else { 2 };
        let labels = json!({RUN_LABEL: self.run_id, GROUP_LABEL: site.group.as_ref().map(|group| &group.key)});
        let mut manifest = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "generateName": format!("jobrun-{}-", self.run_id),
                "namespace": cluster.address.namespace,
                "labels": merged(&cluster.labels, labels),
                "annotations": merged(&cluster.annotations, json!({ABOUT_LABEL: self.about(), BEGAN_LABEL: self.made})),
            },
            "spec": {
                // Until the sources are here, so that no card waits for them.
                "suspend": true,
                "backoffLimit": 0,
                "ttlSecondsAfterFinished": 0,
                "activeDeadlineSeconds": (waiting + running + DEADLINE_MARGIN).as_secs(),
                "template": {
                    "metadata": {
                        "labels": merged(&cluster.labels, json!({RUN_LABEL: self.run_id})),
                        "annotations": cluster.annotations,
                    },
                    "spec": pod_spec(site, cluster, cards.clone()),
                },
            },
        });
        prune(&mut manifest);
        let restricted = pod_security::restricted(&manifest, &site.container.options.host);
        Ok(PodPlan { manifest, restricted, cards: cards.map_or(0, |(_, count)| count) })
    }

    fn check_fit(&self, site: &Site) -> Result<(), String> {
        let plan = &site.container;
        let shown = |given: &Given| {
            given.value.iter().fold(given.flag.unwrap_or_default().to_owned(), |flag, value| format!("{flag}={value}"))
        };
        let mut unfit: Vec<String> = plan.options.given.iter().filter(|given| !has_meaning(given)).map(shown).collect();
        let by_name = plan.user.as_ref().and_then(Resolved::known).filter(|user| ids_of(user).is_none());
        unfit.extend(by_name.map(|user| format!("a user by name ({user}; give the id)")));
        unfit.extend(self.job.phases.iter().any(|phase| phase.user.is_some()).then(|| "a phase's own `user`".into()));
        unfit.extend(plan.build.as_ref().map(|_| "`container.build` (give --image)".into()));
        if unfit.is_empty() { Ok(()) } else { Err(format!("a pod cannot have {}", unfit.join(", "))) }
    }
}
