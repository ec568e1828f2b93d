# shellcheck shell=bash
# What the scripts here share.

# shellcheck disable=SC2034 # for the scripts that source this
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs the Debian packages that are missing, and says so. COMMAND:PACKAGE is content with any
# such command on PATH, so that Docker's own packages are not replaced by Debian's.
need() {
  local item missing=()
  for item; do
    if [[ $item == *:* ]]; then
      PATH=$PATH:/usr/sbin:/sbin command -v "${item%:*}" >/dev/null || missing+=("${item#*:}")
    elif [[ $(dpkg-query -W -f '${Status}' "$item" 2>/dev/null) != *'ok installed' ]]; then
      missing+=("$item")
    fi
  done
  ((${#missing[@]})) || return 0
  echo "${0##*/}: installing ${missing[*]}" >&2
  # A third party's broken list must not stop us; the install says if something is really missing.
  [[ -n ${JOBRUN_APT_IS_UPDATED:-} ]] || as_root apt-get update -qq >&2 || true
  export JOBRUN_APT_IS_UPDATED=1
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

debian_mirror() {
  # shellcheck disable=SC2016 # apt expands it
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/$|debian.list/$' | sed -n 1p ||
    die "apt lists no Debian mirror"
}

# Where downloaded engines and drivers are kept.
packages=/var/cache/jobrun-test-engine

# unpack_debian SUITE NAME PACKAGE... unpacks packages of a Debian suite into $packages/NAME, without
# their dependencies. It installs nothing, and leaves apt's state alone. Needs root.
unpack_debian() {
  local suite=$1 target=$packages/$2 state=$packages/apt/$1 work file
  [[ ! -d $target ]] || return 0
  echo "${0##*/}: downloading ${*:3} of Debian $suite into $target" >&2
  mkdir -p "$state/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite main non-free" >"$state/sources.list"
  local apt=(apt-get -q "-oDir::Etc::SourceList=$state/sources.list" -oDir::Etc::SourceParts=-
    "-oDir::State::Lists=$state/lists" "-oDir::Cache=$state" -oAcquire::Languages=none)
  work=$(mktemp -d "$packages/download.XXXXXX")
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download "${@:3}") >"$state/log" 2>&1 ||
    die "the download failed: $(tail -n 3 "$state/log")"
  for file in "$work"/*.deb; do dpkg -x "$file" "$work/root"; done
  mv "$work/root" "$target"
  rm -r "$work"
}

# What scripts/test-engine and scripts/test-image use.
need_engine() {
  need dockerd:docker.io docker:docker.io containerd:containerd runc:runc ip:iproute2 curl:curl ps:procps \
    git:git dash:dash iptables:iptables jq:jq busybox-static
}

# Replaces /dev in this mount namespace with a small one. It is put together in the new folder $1.
make_own_dev() {
  mkdir "$1"
  mount -n -t tmpfs -o mode=755 tmpfs "$1"
  (cd /dev && cp -a --parents null zero full random urandom tty kmsg fuse net/tun fd std{in,out,err} "$1" 2>/dev/null) || true
  mkdir "$1"/{pts,shm,mqueue}
  mount -n -t mqueue mqueue "$1/mqueue"
  chmod 1777 "$1/shm"
  chmod -f 666 "$1/net/tun" || true
  ln -s pts/ptmx "$1/ptmx"
  mount -n -t devpts -o newinstance,ptmxmode=666 devpts "$1/pts"
  [[ ! -d /dev/test-cards ]] || { mkdir "$1/test-cards" && mount -n --bind /dev/test-cards "$1/test-cards"; }
  mount -n --move "$1" /dev
}

# What a plain `cargo test` uses.
need_plain_tests() {
  need_compiler
  need git:git jq:jq zstd:zstd xz:xz-utils bzip2:bzip2 lz4:lz4 bsdtar:libarchive-tools setsid:util-linux
}

# sshd and haproxy are only unpacked: installing them would start them for the whole machine.
need_servers() {
  need ssh:openssh-client libwrap0
  download bookworm servers openssh-server haproxy libopentracing-c-wrapper0 libopentracing1 liblua5.3-0
}

# Slurm and munge are only unpacked, for the same reason.
need_slurm() {
  need libhwloc15 libnuma1 liblz4-1 libreadline8 libdbus-1-3 libgcrypt20
  download bookworm slurm slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2
}

# unpack_debian, for any user.
download() {
  # shellcheck disable=SC2016 # for the inner shell
  [[ -d $packages/$2 ]] || as_root bash -ec 'source "$0"; unpack_debian "$@"' "$root/scripts/lib.sh" "$@"
}

# need_engine_tests NAMES installs what the tests with these names use, but for conda's programs. The tests
# themselves have no network.
need_engine_tests() {
  local names=$1 wanted=(flock:util-linux openssl:openssl)
  uses() { grep -qE "$1" <<<"$names"; }
  need_plain_tests
  need_engine
  if uses 'over_ssh|^engines::|^cluster::'; then need_servers; fi
  if uses '^slurm::'; then need_slurm; fi
  if uses '^(drivers|doctor)::'; then download trixie nvidia nvidia-smi libnvidia-ml1; fi
  if uses '^(amd|drivers|doctor|vendors|bench)::'; then as_root "$root/scripts/test-engine" fetch 26; fi
  if uses '^(drivers|replacement|reruns|engines|bench)::'; then as_root "$root/scripts/test-engine" fetch 28; fi
  if uses '^(builds|outages|reruns|tensorflow)::'; then download trixie buildx docker-buildx; fi
  if uses '^builds::'; then download bookworm docker-20 docker.io; fi
  if uses '^(builds|images|chaos|reruns|wrap_(agent|copies|images))::'; then wanted+=(docker-registry:docker-registry); fi
  if uses '^wrap_(agent|clients|copies|names)::'; then wanted+=(python3 python3-docker); fi
  if uses '^(examples|sources)::'; then wanted+=(git-lfs:git-lfs); fi
  if uses '^(examples|hangs|junit|labels|published|report|bench)::'; then wanted+=(python3-pytest); fi
  if uses '^shared_homes::'; then wanted+=(bindfs:bindfs strace:strace); fi
  if uses '^hangs::'; then wanted+=(gdb:gdb); fi
  if uses '^junit::'; then wanted+=(python3-pytest-rerunfailures python3-pytest-subtests); fi
  if uses '^(examples|paddle_build)::'; then wanted+=(ccache); fi
  if uses '^examples::'; then wanted+=(python3-venv make cmake:cmake); fi
  if uses '^(junit|labels)::'; then wanted+=(cmake:cmake g++:g++ libgtest-dev); fi
  if uses '^paddle_build::'; then wanted+=(python3-dev python3-pip python3-setuptools python3-wheel); fi
  if uses '^(published|report|bench)::'; then wanted+=(chromium:chromium); fi
  if uses '^starting::'; then wanted+=(python3-yaml python3-jsonschema man:man-db zsh:zsh dpkg-dev); fi
  need "${wanted[@]}"
  if uses '^wrap_clients::testcontainers'; then need_testcontainers; fi
}

# Its makers publish it on PyPI. The test looks for it beside conda's programs.
need_testcontainers() {
  local venv=$conda_tools/testcontainers
  [[ ! -e $venv/ready ]] || return 0
  need python3-venv
  echo "${0##*/}: installing testcontainers into $venv" >&2
  /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install -q testcontainers==4.15.0 >&2
  touch "$venv/ready"
}

conda_tools=${XDG_CACHE_HOME:-$HOME/.cache}/jobrun-test-tools

# Puts conda-forge packages on PATH, given as COMMAND:PACKAGE. Fails if they cannot be had.
need_conda() {
  local item missing=() prefix=$conda_tools
  PATH=$PATH:$prefix/bin
  for item; do command -v "${item%:*}" >/dev/null || missing+=("${item#*:}"); done
  ((${#missing[@]})) || return 0
  command -v micromamba >/dev/null || return 1
  echo "${0##*/}: installing ${missing[*]} into $prefix" >&2
  [[ -d $prefix/conda-meta ]] || micromamba create -q -y -p "$prefix" >&2
  micromamba install -q -y -p "$prefix" -c conda-forge "${missing[@]}" >&2
}

# GitHub's runner agent, and the clients that are tried through `jobrun wrap`. The tests look for them side by side.
wrap_tools=(act:act "$conda_tools"/bin/{actions-runner:actions-runner,docker-buildx:docker-buildx,docker-compose:docker-compose})
cluster_tools=(kube-apiserver:kubernetes-server kubelet:kubernetes-node kubectl:kubernetes-client etcd:etcd)

need_compiler() {
  command -v cargo >/dev/null || die "install Rust first"
  need cc:gcc libc6-dev ca-certificates
}

# What scripts/test-cluster uses. Fails if it cannot be had.
need_cluster() {
  need_conda "${cluster_tools[@]}" && need containernetworking-plugins
}

# Starts building all tests in the background. `wait "$building"` waits for that.
start_building_tests() {
  cargo test --locked --no-run --quiet --lib --test cli --test host --test engine &
  building=$!
  trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT
}

need_nextest() {
  need_conda cargo-nextest:cargo-nextest || die "install cargo-nextest, or micromamba"
}

# The names of the tests in tests/engine that nextest's arguments pick.
engine_tests() {
  cargo nextest list --locked --cargo-quiet --test engine --message-format oneline "$@" | cut -d' ' -f2
}

# test_on_engine KIND FILTERSET [ARGUMENT...] runs those tests of tests/engine beside a throwaway engine. The arguments
# are nextest's. $NEXTEST_PROFILE may name another profile than `engine`.
test_on_engine() {
  local filter=$2 built=${CARGO_TARGET_DIR:-$root/target}/nextest profile=${NEXTEST_PROFILE:-engine}
  # Docker before 23 cannot start a privileged container on every machine, nor can Docker with userns-remap.
  [[ $1 != installed && $1 != 28-userns ]] || filter="($filter) - test(::privileged::) - test(ixuca::) - test(cannot_use_cards)"
  # These cannot mount root's socket for `wrap`, and the first has no way to a registry on loopback.
  [[ $1 != 28-rootless && $1 != 28-userns ]] || filter="($filter) - test(socket_in_a_container) - test(has_pulled) - test(/^builds::(bases_are|buildkit_is)/)"
  # Podman has no BuildKit and no default runtime. Here it also lacks DNS, a plain `RUN`, a way to a registry, and the names of stand-in nodes.
  local for_docker='buildkit|buildx|cannot_use_cards|link_to_a_node|fixed_names|build_that_goes_on|has_pulled|a_committed_image|clearing_away|a_host_name'
  [[ $1 != podman ]] || filter="($filter) - test(/^wrap_.*($for_docker)/) - test(/^builds::(buildkit|bases_are|gc_)/)"
  # The BuildKit of Docker 20.10 has one set of cache mounts for all.
  [[ $1 != installed ]] || filter="($filter) - test(buildkits_cache_mounts)"
  local choice=(--profile "$profile" -E "$filter" "${@:3}")
  need_nextest
  need_engine_tests "$(engine_tests "${choice[@]}")"
  # Beside the engine, nextest runs as root and has no cargo. So it is told here what has been built.
  mkdir -p "$built/$profile"
  cargo metadata --locked --no-deps --format-version 1 >"$built/cargo.json"
  cargo nextest list --locked --cargo-quiet --test engine --list-type binaries-only --message-format json >"$built/binaries.json"
  "$root/scripts/with-engine" "$1" "$(command -v cargo-nextest)" nextest run \
    --cargo-metadata "$built/cargo.json" --binaries-metadata "$built/binaries.json" \
    --config "target.'cfg(all())'.runner = '$root/scripts/with-own-board'" "${choice[@]}"
}
