# shellcheck shell=sh
# Ends one phase's processes: TERM, $jr_grace hundredths of a second, then KILL. Needs set_mark.sh and marked.sh.
: "${jr_mark:?}" "${jr_grace:?}"

# Finding no process would prove nothing.
jr_marks_work || exit
jr_signal_marked "$jr_mark" TERM
# shellcheck disable=SC2154 # set by jr_signal_marked
if [ "$jr_refused" -gt 0 ] && [ "$jr_refused" = "$jr_found" ]; then
  echo refused
elif jr_until_gone "$jr_mark" 0 "$jr_grace" || jr_kill_marked "$jr_mark"; then
  echo gone
fi
