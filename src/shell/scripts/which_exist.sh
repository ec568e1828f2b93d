# shellcheck shell=sh
# Prints "y" or "n" for each of $jr_paths below $jr_folder, and then the marker.
: "${jr_folder:?}" "${jr_paths:?}" "${jr_fence:?}"

eval "set -- $jr_paths"
for jr_path; do
  if [ -e "$jr_folder/$jr_path" ]; then printf y; else printf n; fi
done
printf '\001%s' "$jr_fence"
read -r _
