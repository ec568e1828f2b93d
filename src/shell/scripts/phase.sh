# shellcheck shell=sh
# Runs one phase and reports on it. Needs enter.sh and marked.sh.
#
# stdout: all that the phase writes, then the marker, then what it left in the background writes.
# stderr: fields, each ended by the marker, in the order of `Report`.
: "${jr_files:?}" "${jr_delimiter:?}" "${jr_workspace:?}" "${jr_in_container:?}" "${jr_mark:?}" "${jr_may_leave_processes:?}"

jr_marker() {
  printf '\001%s' "$jr_delimiter"
}

jr_count_memory_kills() {
  jr_kills=0 jr_cgroup=
  [ "$jr_in_container" = true ] || return 0
  while IFS=: read -r jr_key _ jr_value; do
    [ "$jr_key" != 0 ] || jr_cgroup=$jr_value
  done </proc/self/cgroup
  for jr_file in "/sys/fs/cgroup$jr_cgroup/memory.events" /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r jr_key jr_value; do
      [ "$jr_key" != oom_kill ] || jr_kills=$jr_value
    done <"$jr_file"
  done
}

# Whether any process may have the mark. A shell reads a file byte by byte, so one `cat` is much quicker, and a card is waiting.
jr_may_be_marked() {
  # Twice, since a process may fork and end during one look.
  for _ in 1 2; do
    case $(cat /proc/[0-9]*/limits) in
      *" $jr_mark "* | *" $((1${jr_mark#???} * 1024)) "*) return 0 ;;
      *'file locks'*) ;;
      *) return 0 ;;
    esac
  done
  return 1
}

# Looking here spares jobrun a call to the engine when there are none. On the host, the supervisor knows better.
jr_look_for_leftovers() {
  jr_leftovers=0
  [ "$jr_code" != 0 ] || [ "$jr_may_leave_processes" = false ] || return 0
  { [ "$jr_in_container" = true ] && jr_marks_work && { ! jr_may_be_marked || jr_until_gone "$jr_mark" 0 0; }; } || jr_leftovers=1
}

# The kernel adds what a child wrote to its parent's count.
jr_count_written() {
  jr_written=0
  while read -r jr_key jr_value; do
    [ "$jr_key" != wchar: ] || jr_written=$jr_value
  done </proc/self/io
}

jr_show() {
  [ -f "$1" ] && [ -s "$1" ] || return 0
  cat "$1" || while IFS= read -r jr_line || [ -n "$jr_line" ]; do printf '%s\n' "$jr_line"; done <"$1"
}

jr_run_and_report() {
  # `kill 0` in a script reaches us too. A caught signal is back to normal in the phase; an ignored one is not.
  trap : HUP INT QUIT TERM USR1 USR2
  jr_umask=$(umask)
  umask 0
  for jr_name in env path output summary; do true >"$jr_files.$jr_name"; done
  umask "$jr_umask"
  jr_count_memory_kills
  jr_kills_before=$jr_kills
  (jr_enter) </dev/null 2>&1 3>&-
  jr_code=$?
  trap '' HUP INT QUIT TERM USR1 USR2
  jr_marker
  jr_count_memory_kills
  jr_look_for_leftovers
  jr_count_written
  {
    # The shell may have complained of something as it started, such as a locale.
    jr_marker
    for jr_number in "$jr_code" $((jr_kills - jr_kills_before)) "$jr_leftovers" "$jr_written"; do
      printf %s "$jr_number"
      jr_marker
    done
    [ "$jr_code" = 0 ] || df -Pk "$jr_workspace" || :
    jr_marker
    for jr_name in env path output summary; do
      jr_show "$jr_files.$jr_name"
      jr_marker
    done
  } >&3
  # An engine may drop the unread output of a command that has ended, so wait until all was read.
  [ "$jr_in_container" = false ] || read -r _
}

trap : HUP INT QUIT TERM USR1 USR2
exec 3>&2 2>/dev/null
# The relay makes us last as long as anything that can still write. Without it the engine would
# close the stream, and the next write would kill a server that the phase left running.
if [ "$jr_in_container" = true ] && command -v cat >/dev/null; then
  jr_run_and_report | (trap '' HUP INT QUIT TERM USR1 USR2 && exec cat 3>&-)
else
  (jr_run_and_report)
fi
# jobrun looks at this only if no report came, and then the shell that reports was killed.
exit 137
