# shellcheck shell=sh
# Runs one phase and reports on it.
#
# stdout: all that the phase writes, then the marker, then what it left in the background writes.
# stderr: six fields, each ended by the marker: the exit code with the number of kills for memory,
# what df says after a failure, and the four files.
: "${jr_files:?}" "${jr_fence:?}" "${jr_mark:?}" "${jr_workspace:?}" "${jr_workdir:?}" "${jr_command:?}" "${jr_uid:?}"
: "${jr_script=}" "${jr_prelude=}" "${jr_env=}" "${jr_path=}" "${jr_git=}" "${jr_own_cgroup=}"

jr_marker() {
  printf '\001%s' "$jr_fence"
}

jr_count_memory_kills() {
  jr_kills=0 jr_cgroup=
  [ "$jr_own_cgroup" = true ] || return 0
  while IFS=: read -r jr_key _ jr_value; do
    [ "$jr_key" != 0 ] || jr_cgroup=$jr_value
  done </proc/self/cgroup
  for jr_file in "/sys/fs/cgroup$jr_cgroup/memory.events" /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r jr_key jr_value; do
      [ "$jr_key" != oom_kill ] || jr_kills=$jr_value
    done <"$jr_file"
  done
}

jr_find_home() {
  for HOME in "${HOME:-/}" "/jobrun-home/$jr_uid" "${jr_files%/*}/home-$jr_uid" "${jr_files%/*}"; do
    [ "$HOME" = / ] || { { [ -d "$HOME" ] || mkdir "$HOME"; } && [ -w "$HOME" ] && break; }
  done 2>/dev/null
  export HOME
}

jr_phase() {
  # shellcheck disable=SC3045 # one of the two is the limit on locks in every shell
  { ulimit -x "$jr_mark" || ulimit -w "$jr_mark"; } 2>/dev/null
  jr_find_home
  printf %s "$jr_prelude" >"$jr_files.prelude" && printf %s "$jr_script" >"$jr_files.script" || exit
  eval "set -- $jr_env"
  # shellcheck disable=SC2163 # each word is NAME=VALUE
  for jr_pair; do command export "$jr_pair"; done
  export PATH="$jr_path$PATH" GIT_CONFIG_PARAMETERS="$jr_git${GIT_CONFIG_PARAMETERS:+ $GIT_CONFIG_PARAMETERS}"
  cd "$jr_workdir" 2>/dev/null || { echo "jobrun: cannot enter the phase's workdir, $jr_workdir" && exit 1; }
  eval "exec $jr_command"
}

jr_show() {
  [ -f "$1" ] && [ -s "$1" ] || return 0
  cat "$1" || while IFS= read -r jr_line || [ -n "$jr_line" ]; do printf '%s\n' "$jr_line"; done <"$1"
}

jr_supervise() {
  # `kill 0` in a script reaches us too. A caught signal is back to normal in the phase; an ignored one is not.
  trap : HUP INT QUIT TERM USR1 USR2
  jr_umask=$(umask)
  umask 0
  for jr_name in env path output summary; do true >"$jr_files.$jr_name"; done
  echo $$ >"$jr_files.group"
  umask "$jr_umask"
  jr_count_memory_kills
  jr_kills_before=$jr_kills
  (jr_phase) </dev/null 2>&1 3>&-
  jr_code=$?
  trap '' HUP INT QUIT TERM USR1 USR2
  jr_marker
  jr_count_memory_kills
  {
    printf '%s %s' "$jr_code" $((jr_kills - jr_kills_before))
    jr_marker
    [ "$jr_code" = 0 ] || df -Pk "$jr_workspace" || :
    jr_marker
    for jr_name in env path output summary; do
      jr_show "$jr_files.$jr_name"
      jr_marker
    done
  } >&3
  # An engine may drop the unread output of a command that has ended, so wait until all was read.
  read -r _
}

trap : HUP INT QUIT TERM USR1 USR2
exec 3>&2 2>/dev/null
# The relay makes us last as long as anything that can still write. Without it the engine would
# close the stream, and the next write would kill a server that the phase left running.
if command -v cat >/dev/null; then
  jr_supervise | (trap '' HUP INT QUIT TERM USR1 USR2 && exec cat 3>&-)
else
  (jr_supervise)
fi
# jobrun looks at this only if no report came, and then the supervisor was killed.
exit 137
