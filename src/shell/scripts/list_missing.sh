# shellcheck shell=sh
# Prints those of $jr_paths that do not exist, each with the marker after it.
: "${jr_paths=}" "${jr_delimiter:?}"

eval "set -- $jr_paths"
for jr_path; do
  [ -e "$jr_path" ] || [ -L "$jr_path" ] || printf '%s\001%s' "$jr_path" "$jr_delimiter"
done
printf '\002end\001%s' "$jr_delimiter"
read -r _
