# shellcheck shell=sh
# Prints each CDI spec in $jr_folders, with the marker after it.
: "${jr_folders=}" "${jr_fence:?}"

eval "set -- $jr_folders"
for jr_folder; do
  for jr_file in "$jr_folder"/*.json "$jr_folder"/*.yaml; do
    [ ! -f "$jr_file" ] || { cat "$jr_file" && printf '\001%s' "$jr_fence"; }
  done
done
