# shellcheck shell=sh
# Prints the paths that match $jr_patterns, one a line.
: "${jr_patterns=}"

eval "set -- $jr_patterns"
IFS=
for jr_pattern; do
  for jr_path in $jr_pattern; do
    [ ! -e "$jr_path" ] || printf '%s\n' "$jr_path"
  done
done
