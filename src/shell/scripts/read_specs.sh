# shellcheck shell=sh
# Prints each CDI spec in $jr_directories, with the marker after it.
: "${jr_directories=}" "${jr_delimiter:?}"

eval "set -- $jr_directories"
for jr_directory; do
  for jr_file in "$jr_directory"/*.json "$jr_directory"/*.yaml; do
    [ ! -f "$jr_file" ] || { cat "$jr_file" && printf '\001%s' "$jr_delimiter"; }
  done
done
