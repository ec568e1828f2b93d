# shellcheck shell=sh
# Prints the processes with the mark $jr_mark as a tree, and then the stacks that py-spy or gdb can get.
# Needs set_mark.sh and marked.sh. What it starts has the mark $jr_own_mark, so that a slow debugger can be ended.
: "${jr_mark:?}" "${jr_own_mark:?}"
jr_max_processes=200 jr_max_stacks=4
jr_marks_work || exit 0
jr_set_mark "$jr_own_mark"
exec 2>/dev/null

# Sets $jr_name, $jr_its_state, $jr_parent and $jr_threads for the process $1.
jr_read_status() {
  while read -r jr_key jr_value; do
    case $jr_key in
      Name:) jr_name=$jr_value ;;
      State:) jr_its_state=$jr_value ;;
      PPid:) jr_parent=$jr_value ;;
      Threads:) jr_threads=$jr_value ;;
    esac
  done <"/proc/$1/status"
}

# Prints the process $1 and those below it, indented by $2. A subshell keeps each level's variables apart.
jr_show_tree() (
  jr_read_status "$1" || exit 0
  jr_waits_in=
  read -r jr_waits_in <"/proc/$1/wchan"
  case $jr_waits_in in '' | 0) jr_waits_in= ;; *) jr_waits_in=" in $jr_waits_in" ;; esac
  [ "$jr_threads" = 1 ] || jr_waits_in="$jr_waits_in, $jr_threads threads"
  printf '%s%s %s%s: %s\n' "$2" "$1" "$jr_its_state" "$jr_waits_in" "$(jr_command_of "/proc/$1")"
  for jr_pair in $jr_pairs; do
    [ "${jr_pair#*:}" != "$1" ] || jr_show_tree "${jr_pair%:*}" "$2  "
  done
)

# The debugger may be only on the phase's own PATH, as in a virtualenv. Fails if it shows nothing.
jr_show_stack() (
  jr_path=$(tr '\0' '\n' <"/proc/$1/environ" | sed -n 's/^PATH=//p')
  PATH=${jr_path:+$jr_path:}$PATH
  if jr_is_python "/proc/$1" && command -v py-spy >/dev/null; then
    echo "py-spy on process $1:"
    py-spy dump --pid "$1" 2>&1 </dev/null
  elif command -v gdb >/dev/null; then
    echo "gdb on process $1:"
    # gdb cuts and escapes an argument, so a secret in it could not be masked. It prints one frame before any `-ex`.
    DEBUGINFOD_URLS='' gdb -nx -q -batch -p "$1" -iex 'set print frame-arguments none' \
      -ex 'thread apply all bt 30' 2>&1 </dev/null
  else
    exit 1
  fi
  exit 0
)

# Each is a process's id, a colon, and its parent's.
jr_pairs=' ' jr_count=0
for jr_process in /proc/[0-9]*; do
  if jr_in_my_cgroup "$jr_process" && jr_has_mark "$jr_process" "$jr_mark" && jr_read_status "${jr_process#/proc/}"; then
    jr_count=$((jr_count + 1))
    [ "$jr_count" -gt "$jr_max_processes" ] || jr_pairs="$jr_pairs${jr_process#/proc/}:$jr_parent "
  fi
done
for jr_pair in $jr_pairs; do
  case $jr_pairs in *" ${jr_pair#*:}:"*) ;; *) jr_show_tree "${jr_pair%:*}" '' ;; esac
done
[ "$jr_count" -le "$jr_max_processes" ] || echo "and $((jr_count - jr_max_processes)) more processes"

# The others are probably waiting for a process that has no child.
jr_count=0
for jr_pair in $jr_pairs; do
  case $jr_pairs in *":${jr_pair%:*} "*) continue ;; esac
  jr_read_status "${jr_pair%:*}" || continue
  case $jr_name in sh | bash | dash | sleep | cat | tee) continue ;; esac
  [ "$jr_count" -ge "$jr_max_stacks" ] || ! jr_show_stack "${jr_pair%:*}" || jr_count=$((jr_count + 1))
done
