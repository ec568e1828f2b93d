# shellcheck shell=sh
# Writes each of $jr_paths: its content, the marker, cat's exit code, and the marker again.
: "${jr_delimiter:?}" "${jr_paths:?}"

eval "set -- $jr_paths"
for jr_path; do
  [ -f "$jr_path" ] && cat "$jr_path" </dev/null 2>/dev/null
  printf '\001%s%s\001%s' "$jr_delimiter" $? "$jr_delimiter"
done
read -r _
