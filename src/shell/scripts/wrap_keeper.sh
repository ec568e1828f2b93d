# shellcheck shell=sh
# Kills a wrapped command's processes if jobrun cannot, and removes its socket. A line on stdin says
# that they have ended. Needs marked.sh.
: "${jr_mark:?}" "${jr_folder:?}"

trap '' HUP INT TERM
read -r _ || jr_kill_marked "$jr_mark"
rm -rf "$jr_folder"
