# shellcheck shell=sh
# Writes a line for each of $jr_paths that it can: its inode, its size, the time of its last change and its path.
# Then comes the marker.
: "${jr_delimiter:?}" "${jr_paths:?}"

eval "set -- $jr_paths"
LC_ALL=C TZ=UTC stat -L -c '%i %s %z%n' "$@" 2>/dev/null </dev/null
printf '\001%s' "$jr_delimiter"
read -r _
