# shellcheck shell=sh
# Gives $jr_tops, and $jr_trees with all that is in them, to $jr_owner. It runs in a container that
# has none of the job's mounts, so it cannot reach a directory of the host.
: "${jr_owner:?}" "${jr_tops=}" "${jr_trees=}"

eval "set -- $jr_tops"
[ $# = 0 ] || chown "$jr_owner" "$@" || exit
eval "set -- $jr_trees"
[ $# = 0 ] || chown -hR "$jr_owner" "$@" || exit
# A cache's time tells eviction when it was last used, and its new owner could not set that.
touch -c /jobrun-cache-* 2>/dev/null
echo 'done'
