# shellcheck shell=sh
# Ends one phase's processes: TERM, $jr_grace hundredths of a second, then KILL. With $jr_wants_stacks, Python
# prints its stacks as it ends. With $jr_wants_names, $jr_mark is a job's whole series, and stderr gets
# the id and the command of each process. Needs set_mark.sh, marked.sh and python_stacks.sh.
: "${jr_mark:?}" "${jr_grace:?}" "${jr_wants_stacks:?}" "${jr_stopped=}" "${jr_wants_names=false}"

jr_name_process() {
  [ "$jr_wants_names" = false ] || printf '%s %s\n' "${1#/proc/}" "$(jr_command_of "$1")" >&3
}

jr_kill_the_rest() {
  [ "$jr_wants_stacks" = false ] || jr_abort_python "$jr_mark" all
  jr_kill_marked "$jr_mark"
}

# Finding no process would prove nothing.
jr_marks_work || exit
[ "$jr_wants_stacks" = false ] || jr_abort_python "$jr_mark" some
jr_signal_marked "$jr_mark" TERM jr_name_process 3>&2
jr_resume_parents
# shellcheck disable=SC2154 # set by jr_signal_marked
if [ "$jr_refused" -gt 0 ] && [ "$jr_refused" = "$jr_found" ]; then
  echo refused
elif jr_until_gone "$jr_mark" 0 "$jr_grace" || jr_kill_the_rest; then
  echo gone
fi
