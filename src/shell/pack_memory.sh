# shellcheck shell=sh
# Writes a tar of what is in the folders $jr_folders, or nothing if they are empty; then the marker,
# tar's exit code, and the marker again.
: "${jr_folders:?}" "${jr_control:?}" "${jr_fence:?}"

cd / || exit
eval "set -- $jr_folders"
jr_count=$#
for jr_folder; do
  for jr_path in ".$jr_folder"/* ".$jr_folder"/.[!.]* ".$jr_folder"/..?*; do
    # The scripts and the four files of phases that have ended are named by their marks.
    case $jr_path in ".$jr_control"/[0-9]*.*) continue ;; esac
    [ ! -e "$jr_path" ] && [ ! -L "$jr_path" ] || set -- "$@" "$jr_path"
  done
done
shift "$jr_count"
[ $# = 0 ] || tar -cf - "$@" 2>/dev/null </dev/null
printf '\001%s%s\001%s' "$jr_fence" $? "$jr_fence"
read -r _
