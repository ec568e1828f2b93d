# shellcheck shell=sh
# Takes what pack_memory.sh wrote: $jr_modes for $jr_folders, and then a tar on stdin once this has
# said "ready", if $jr_has_tar.
: "${jr_folders:?}" "${jr_modes=}" "${jr_has_tar:?}"

cd / || exit
eval "set -- $jr_folders"
# A tmpfs takes the mode of the folder below it, which a saved container has and a fresh one has not.
printf %s "$jr_modes" | while read -r jr_mode jr_owner; do
  chmod "$jr_mode" "$1"
  [ "$jr_owner" = 0:0 ] || chown "$jr_owner" "$1"
  shift
done 2>/dev/null
echo ready
[ "$jr_has_tar" = false ] || tar -xpf - || exit
echo 'done'
