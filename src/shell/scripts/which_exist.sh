# shellcheck shell=sh
# Prints "y" or "n" for each of $jr_paths below $jr_directory, and then the marker.
: "${jr_directory:?}" "${jr_paths:?}" "${jr_delimiter:?}"

eval "set -- $jr_paths"
for jr_path; do
  if [ -e "$jr_directory/$jr_path" ]; then printf y; else printf n; fi
done
printf '\001%s' "$jr_delimiter"
read -r _
