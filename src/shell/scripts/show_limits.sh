# shellcheck shell=sh
# Prints a line for each of the processes $jr_processes, with its limits. Its marks are among them.
: "${jr_processes:?}"

eval "set -- $jr_processes"
for jr_process; do
  while read -r jr_line; do printf '%s ' "$jr_line"; done <"/proc/$jr_process/limits"
  echo
done 2>/dev/null
