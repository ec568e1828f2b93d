# shellcheck shell=sh
# jr_enter becomes the job's script, with its mark, its variables and its directory. Needs set_mark.sh.
: "${jr_files:?}" "${jr_mark:?}" "${jr_workdir:?}" "${jr_command:?}" "${jr_uid:?}"
: "${jr_script=}" "${jr_prelude=}" "${jr_env=}" "${jr_path=}" "${jr_git=}" "${jr_unusual_env=}"

# For root, busybox's `test -w` says yes even on a read-only mount.
jr_is_writable() {
  [ -w "$1" ] || return 1
  [ "$jr_uid" = 0 ] && [ -r /proc/self/mountinfo ] || return 0
  jr_real=$(cd -P "$1" && pwd -P) jr_nearest='' jr_access=''
  while read -r _ _ _ _ jr_point jr_options _; do
    case $jr_real/ in "${jr_point%/}"/*) ;; *) continue ;; esac
    [ ${#jr_point} -lt ${#jr_nearest} ] || jr_nearest=$jr_point jr_access=${jr_options%%,*}
  done </proc/self/mountinfo
  [ "$jr_access" != ro ]
}

jr_find_home() {
  for HOME in "${HOME:-/}" "/jobrun-home/$jr_uid" "${jr_files%/*}/home-$jr_uid" "${jr_files%/*}"; do
    [ "$HOME" = / ] || { { [ -d "$HOME" ] || mkdir -p "$HOME"; } && jr_is_writable "$HOME" && break; }
  done 2>/dev/null
  export HOME
}

jr_add_driver() {
  [ -d "$1" ] || return 0
  export PATH="$PATH:$1" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$1" LIBRARY_PATH="${LIBRARY_PATH:+$LIBRARY_PATH:}$1"
}

jr_enter() {
  jr_set_mark "$jr_mark"
  jr_find_home
  printf %s "$jr_prelude" >"$jr_files.prelude" && printf %s "$jr_script" >"$jr_files.script" || exit
  # What Python has only buffered would be lost with a timeout.
  export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}"
  # With this, Python prints its stacks if it crashes, or when a timeout ends it.
  export PYTHONFAULTHANDLER="${PYTHONFAULTHANDLER-1}"
  eval "set -- $jr_env"
  # shellcheck disable=SC2163 # each word is NAME=VALUE
  for jr_pair; do command export "$jr_pair"; done
  # The job may have named another one.
  case $HOME in /*) [ -d "$HOME" ] || mkdir -p "$HOME" 2>/dev/null ;; esac
  export PATH="$jr_path$PATH" GIT_CONFIG_PARAMETERS="$jr_git${GIT_CONFIG_PARAMETERS:+ $GIT_CONFIG_PARAMETERS}"
  jr_add_driver "${jr_files%/*}/driver"
  cd "$jr_workdir" 2>/dev/null || { echo "jobrun: cannot enter the phase's workdir, $jr_workdir" && exit 1; }
  # No shell can export a name such as a.b, and dash drops those that it inherits.
  if [ -n "$jr_unusual_env" ]; then
    command -v env >/dev/null && eval "exec env -- $jr_unusual_env $jr_command"
    echo "jobrun: variables with names such as a.b may be lost, since the image has no env command"
  fi
  eval "exec $jr_command"
}
