# shellcheck shell=sh
# Functions that find and end the processes whose mark starts with given digits.
#
# A process must also be in this shell's own cgroup. With --pid=host, that alone keeps every other
# process of the machine out of reach.

# The kernel shows a dying process as in no cgroup, while it may still hold gigabytes and a card.
jr_seen=' '

jr_in_my_cgroup() {
  case $jr_seen in *" $1 "*) return 0 ;; esac
  while IFS= read -r jr_mine <&4; do
    IFS= read -r jr_theirs && [ "$jr_mine" = "$jr_theirs" ] || return 1
  done 4</proc/self/cgroup <"$1/cgroup"
}

jr_has_mark() {
  while read -r _ jr_what jr_which _ jr_hard _; do
    if [ "$jr_what $jr_which" = "resident set" ] && [ "$jr_hard" != unlimited ]; then
      case $((jr_hard / 1024)) in "1${2#???}"*) return 0 ;; esac
    elif [ "$jr_what $jr_which" = "file locks" ]; then
      case $jr_hard in "$2"*) return 0 ;; *) return 1 ;; esac
    fi
  done <"$1/limits"
  return 1
}

# A zombie with one thread has let go of its memory and devices. Anything else may not have.
jr_is_gone() {
  jr_state=
  while read -r jr_key jr_value _; do
    case $jr_key in
      State:) jr_state=$jr_value ;;
      Threads:) [ "$jr_state$jr_value" = Z1 ] || return 1 ;;
    esac
  done <"$1/status" || :
}

# Sends the signal $2 to each live process with the mark $1, and counts them in $jr_found.
# $3 may name a function, which gets each of them first.
jr_signal_marked() {
  jr_found=0 jr_refused=0
  for jr_process in /proc/[0-9]*; do
    if jr_in_my_cgroup "$jr_process" && jr_has_mark "$jr_process" "$1" && ! jr_is_gone "$jr_process"; then
      jr_found=$((jr_found + 1))
      case $jr_seen in *" $jr_process "*) ;; *) jr_seen="$jr_seen$jr_process " ;; esac
      [ -z "${3-}" ] || "$3" "$jr_process"
      kill "-$2" "${jr_process#/proc/}" || jr_is_gone "$jr_process" || jr_refused=$((jr_refused + 1))
    fi
  done 2>/dev/null
}

# Prints the command line of the process $1 on one line, or else its name. A line break becomes a carriage return,
# since a secret is still found with that in it.
jr_command_of() {
  jr_command=$(tr '\0\n' ' \r' <"$1/cmdline")
  [ -n "$jr_command" ] || read -r jr_command <"$1/comm"
  printf '%s\n' "$jr_command"
}

# Sets $jr_now, in hundredths of a second.
jr_clock() {
  IFS='. ' read -r jr_whole jr_part _ </proc/uptime
  jr_now=$((jr_whole * 100 + 1$jr_part))
}

# Repeats the signal $2 until no process with the mark $1 is left, for at most $3 hundredths of a
# second. Two empty passes are needed, since a process may fork and end during one.
jr_until_gone() {
  jr_clock
  jr_limit=$((jr_now + $3)) jr_empty=0
  while [ "$jr_empty" -lt 2 ]; do
    jr_signal_marked "$1" "$2"
    jr_empty=$((jr_found > 0 ? 0 : jr_empty + 1))
    [ "$jr_found" -gt 0 ] || continue
    jr_clock
    [ "$jr_now" -lt "$jr_limit" ] && [ "$jr_refused" -lt "$jr_found" ] || return 1
    sleep 0.02 2>/dev/null
  done
}

jr_kill_marked() {
  jr_until_gone "$1" KILL 1000
}

# The first file that a process has mapped is its program. Its name may have been changed.
jr_is_python() {
  read -r jr_mapping <"$1/maps" && case ${jr_mapping##*/} in python*) true ;; *) false ;; esac
}
