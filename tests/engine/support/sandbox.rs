//! Sandboxes whose runs go to the shared engine, and are checked for having left nothing there.

use std::os::unix::fs::MetadataExt;

use super::{Cluster, Engine, PACKAGES, Sandbox};

const NOBODY: u32 = 65534;

impl Sandbox {
    pub fn new() -> Self {
        let mut sandbox = Self::without_engine();
        sandbox.env("DOCKER_HOST", Engine::shared().address());
        sandbox.remains_elsewhere.push(|run| Engine::shared().remains(run));
        sandbox
    }

    /// One whose runs may also leave something on the cluster.
    pub fn on_cluster() -> Self {
        let mut sandbox = Self::new();
        // The first use starts it, which must not happen while a run is timed.
        Cluster::shared();
        sandbox.remains_elsewhere.push(|run| Cluster::shared().remains(run));
        sandbox
    }

    /// Gives jobrun what `container.build` needs: Debian 13's buildx, and the `podman` command.
    pub fn with_builders(self) -> Self {
        let buildx = format!("{PACKAGES}/buildx/usr/libexec/docker/cli-plugins/docker-buildx");
        self.sh(&format!("mkdir -p .docker/cli-plugins; chmod 777 .docker; ln -s {buildx} .docker/cli-plugins"));
        // A step's default limits are above the hard ones of a root that lacks CAP_SYS_RESOURCE.
        let limits = "--ulimit nofile=4096:4096 --ulimit nproc=4096:4096";
        self.tool("podman", &format!(r#"exec {PACKAGES}/podman/bin/podman "$@" {limits} --network host"#));
        self
    }

    /// Makes an image that has this machine's programs, once `/usr` is mounted into it. Gives its name.
    pub fn image_for_own_programs(&self) -> String {
        let name = format!("test/machine-{}", fastrand::u32(..));
        self.sh(&format!(
            "mkdir -p image/{{etc,root,tmp,opt}}; cd image; ln -s usr/{{bin,sbin,lib,lib64}} .
            install -D /bin/busybox usr/bin/sh; cp -a /etc/{{alternatives,passwd,group}} etc
            tar -c . | docker -H {} import - {name}",
            Engine::shared().address()
        ));
        name
    }

    /// jobrun runs as a user who may use the engine and nothing else.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        sandbox.run_as(NOBODY, Engine::shared().socket().metadata().unwrap().gid());
        sandbox
    }
}
