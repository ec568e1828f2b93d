# shellcheck shell=sh
# Takes what pack_memory.sh wrote: $jr_modes for $jr_directories, and then a tar on stdin once this has
# said "ready", if $jr_has_tar.
: "${jr_directories:?}" "${jr_modes=}" "${jr_has_tar:?}"

cd / || exit
eval "set -- $jr_directories"
# A tmpfs takes the mode of the directory below it, which a saved container has and a fresh one has not.
printf %s "$jr_modes" | while read -r jr_mode jr_owner; do
  chmod "$jr_mode" "$1"
  [ "$jr_owner" = 0:0 ] || chown "$jr_owner" "$1"
  shift
done 2>/dev/null
echo ready
[ "$jr_has_tar" = false ] || tar -xpf - || exit
echo 'done'
