# shellcheck shell=sh
# Prints the id and the program of each process in the groups $jr_groups, but for the shells and the relay of phase.sh.
# It prints no arguments: ps changes some of their characters, and then a secret could not be masked.
: "${jr_groups?}"

ps -A -o pgid= -o pid= -o comm= | while read -r jr_group jr_process jr_program; do
  case ${jr_program##*/} in sh | cat) continue ;; esac
  case $jr_groups in *" $jr_group "*) printf '%s %s\n' "$jr_process" "$jr_program" ;; esac
done
