# shellcheck shell=sh
# Removes those of $jr_paths that are empty files and are not mount points.
: "${jr_paths=}"

eval "set -- $jr_paths"
for jr_path; do
  shift
  if [ -f "$jr_path" ] && [ ! -s "$jr_path" ] && [ ! -L "$jr_path" ]; then set -- "$@" "$jr_path"; fi
done
[ $# = 0 ] || rm -f -- "$@" 2>/dev/null
