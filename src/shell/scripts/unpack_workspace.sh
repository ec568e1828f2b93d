# shellcheck shell=sh
# Unpacks a tar into $jr_directory. It comes on stdin once this has said "ready".
: "${jr_directory:?}"

command -v tar >/dev/null || exit 0
echo ready
cd "$jr_directory" && tar -xopf - && echo 'done'
