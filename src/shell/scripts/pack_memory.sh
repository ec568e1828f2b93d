# shellcheck shell=sh
# Writes three fields, each ended by the marker: a line with the mode and owner of each of $jr_directories;
# a tar of what is in them, or nothing if they are empty; and tar's exit code.
: "${jr_directories:?}" "${jr_control:?}" "${jr_delimiter:?}"

cd / || exit
eval "set -- $jr_directories"
jr_count=$#
for jr_directory; do
  stat -c '%a %u:%g' "$jr_directory" 2>/dev/null || echo '1777 0:0'
  for jr_path in ".$jr_directory"/* ".$jr_directory"/.[!.]* ".$jr_directory"/..?*; do
    # The scripts and the four files of phases that have ended are named by their marks. The other two are mounts.
    case $jr_path in ".$jr_control"/[0-9]*.* | ".$jr_control/driver" | ".$jr_control/overlay") continue ;; esac
    if [ -e "$jr_path" ] || [ -L "$jr_path" ]; then set -- "$@" "$jr_path"; fi
  done
done
shift "$jr_count"
printf '\001%s' "$jr_delimiter"
[ $# = 0 ] || tar -cf - "$@" 2>/dev/null </dev/null
printf '\001%s%s\001%s' "$jr_delimiter" $? "$jr_delimiter"
read -r _
