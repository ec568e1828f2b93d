# shellcheck shell=sh
# Ends Python processes in a way that makes them print their stacks. Needs marked.sh.
#
# Python's faulthandler prints them when it gets ABRT. pytest turns it on, and so does PYTHONFAULTHANDLER.

# Whether the process $1 has a handler for the signal whose bit is $2.
jr_catches() {
  while read -r jr_key jr_value; do
    [ "$jr_key" != SigCgt: ] || return $(((0x${jr_value#????????} & $2) == 0))
  done <"$1/status"
  return 1
}

# Aborts the Python processes with the mark $1, and gives them two seconds. With $2 as `all`, also those that
# handle TERM. Their parents are stopped meanwhile, so that no script goes on to its next command.
jr_abort_python() {
  jr_aborted='' jr_stopped=''
  for jr_process in /proc/[0-9]*; do
    { jr_in_my_cgroup "$jr_process" && jr_has_mark "$jr_process" "$1"; } || continue
    { jr_is_python "$jr_process" && jr_catches "$jr_process" 0x20; } || continue
    [ "$2" = all ] || ! jr_catches "$jr_process" 0x4000 || continue
    while read -r jr_key jr_value; do
      [ "$jr_key" != PPid: ] || jr_parent=$jr_value
    done <"$jr_process/status"
    if jr_has_mark "/proc/$jr_parent" "$1" && ! jr_is_python "/proc/$jr_parent" && kill -STOP "$jr_parent"; then
      jr_stopped="$jr_stopped $jr_parent"
    fi
    # A core file then has none of its memory, which may be many gigabytes.
    echo 0 >"$jr_process/coredump_filter"
    jr_aborted="$jr_aborted $jr_process"
  done 2>/dev/null
  jr_clock
  # shellcheck disable=SC2154 # set by jr_clock
  jr_limit=$((jr_now + 200))
  # One at a time, the children first, so that their stacks are not mixed up.
  jr_children_first=
  for jr_process in $jr_aborted; do jr_children_first="$jr_process $jr_children_first"; done
  for jr_process in $jr_children_first; do
    kill -ABRT "${jr_process#/proc/}"
    until jr_is_gone "$jr_process" || { jr_clock && [ "$jr_now" -ge "$jr_limit" ]; }; do sleep 0.02; done
  done 2>/dev/null
}

jr_resume_parents() {
  # shellcheck disable=SC2086 # a list of ids
  [ -z "$jr_stopped" ] || kill -CONT $jr_stopped 2>/dev/null
}
