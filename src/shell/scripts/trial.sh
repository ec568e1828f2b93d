# shellcheck shell=sh
# Says in one line what a container was given: "nodes" if a path matches the glob $jr_node, and
# "driver" if a file whose name starts with $jr_library is mounted.
: "${jr_node=}" "${jr_library=}"

jr_given=
for jr_path in $jr_node; do
  [ ! -e "$jr_path" ] || jr_given=nodes
done
while read -r _ _ _ _ jr_point _; do
  case ${jr_point##*/} in "${jr_library:-/}"*) jr_given="$jr_given driver" ;; esac
done </proc/self/mountinfo
echo "given: $jr_given"
read -r _
