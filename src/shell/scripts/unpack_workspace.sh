# shellcheck shell=sh
# Unpacks a tar into $jr_folder. It comes on stdin once this has said "ready".
: "${jr_folder:?}"

command -v tar >/dev/null || exit 0
echo ready
cd "$jr_folder" && tar -xopf - && echo 'done'
