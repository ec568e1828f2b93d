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
  as_root apt-get update -qq >&2 || true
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

need_test_tools() {
  need_compiler
  need_engine
  need zstd:zstd xz:xz-utils docker-registry:docker-registry flock:util-linux script:bsdutils \
    openssl:openssl ssh:openssh-client libwrap0 ccache python3-dev python3-pip python3-setuptools python3-wheel \
    python3-pytest python3-yaml python3-jsonschema cmake:cmake g++:g++ libgtest-dev chromium:chromium man:man-db zsh:zsh dpkg-dev
}

# Puts conda-forge packages on PATH, given as COMMAND:PACKAGE. Fails if they cannot be had.
need_conda() {
  local item missing=() prefix=${XDG_CACHE_HOME:-$HOME/.cache}/jobrun-test-tools
  PATH=$PATH:$prefix/bin
  for item; do command -v "${item%:*}" >/dev/null || missing+=("${item#*:}"); done
  ((${#missing[@]})) || return 0
  command -v micromamba >/dev/null || return 1
  echo "${0##*/}: installing ${missing[*]} into $prefix" >&2
  [[ -d $prefix/conda-meta ]] || micromamba create -q -y -p "$prefix" >&2
  micromamba install -q -y -p "$prefix" -c conda-forge "${missing[@]}" >&2
}

need_compiler() {
  command -v cargo >/dev/null || die "install Rust first"
  need cc:gcc libc6-dev ca-certificates
}

# What scripts/test-cluster uses. Fails if it cannot be had.
need_cluster() {
  need_conda kube-apiserver:kubernetes-server kubelet:kubernetes-node kubectl:kubernetes-client etcd:etcd &&
    need containernetworking-plugins
}

# test_on_engine KIND [ARGUMENT...] runs the end-to-end tests that the arguments pick, beside a throwaway engine.
test_on_engine() {
  # Many of these tests wait more than they work.
  cargo test --locked --test it --config "target.'cfg(all())'.runner = ['scripts/with-engine', '$1']" \
    -- --quiet --test-threads 6 --skip bench:: "${@:2}"
}
