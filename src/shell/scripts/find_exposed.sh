# shellcheck shell=sh
# $jr_places has pairs: a mount point, and a path below it. For each pair this prints "d" for a directory, "f" for a
# file, or "-" if nothing is there or the way from the mount point leads through a link.
: "${jr_places:?}"

jr_found=found:
eval "set -- $jr_places"
while [ $# != 0 ]; do
  if [ -d "$2" ]; then jr_kind=d; elif [ -f "$2" ]; then jr_kind=f; else jr_kind=-; fi
  jr_path=$2
  while [ ${#jr_path} -gt ${#1} ]; do
    [ ! -L "$jr_path" ] || jr_kind=-
    jr_path=${jr_path%/*}
  done
  jr_found=$jr_found$jr_kind
  shift 2
done
echo "$jr_found"
