# shellcheck shell=sh
# Lists what may be artifacts. $jr_roots holds pairs of a path and how many levels to go below it.
#
# For each file it prints three fields, each ended by the marker: "x" if it is executable, else "-";
# its path; and where it really is, with links followed ("?" if that cannot be told). A directory that is
# not entered is printed too: with "l" if it is a link, else with "d".
: "${jr_delimiter:?}" "${jr_roots:?}"

jr_print() {
  if [ -n "$3" ]; then jr_mode=$3; elif [ -x "$1" ]; then jr_mode=x; else jr_mode=-; fi
  printf '%s\001%s%s\001%s%s\001%s' "$jr_mode" "$jr_delimiter" "$1" "$jr_delimiter" "$2" "$jr_delimiter"
}

# $1 is a path, $2 where it really is, and $3 the levels left. Links to directories are not entered.
jr_visit() {
  if [ -f "$1" ]; then
    if [ -L "$1" ]; then jr_print "$1" "$(readlink -f "$1" || echo '?')"; else jr_print "$1" "$2"; fi
  elif [ ! -d "$1" ]; then
    return
  elif [ -L "$1" ]; then
    jr_print "$1" '?' l
  elif [ "$3" -le 0 ]; then
    jr_print "$1" "$2" d
  else
    for jr_child in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      jr_visit "$jr_child" "$2/${jr_child##*/}" $(($3 - 1))
    done
  fi
}

eval "set -- $jr_roots"
while [ $# -gt 0 ]; do
  if [ -d "$1/" ]; then
    jr_real=$(cd -P "$1/" && pwd -P) && for jr_top in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      jr_visit "$jr_top" "${jr_real%/}/${jr_top##*/}" $(($2 - 1))
    done
  else
    jr_real=$(cd -P "${1%/*}/" && pwd -P) && jr_visit "$1" "${jr_real%/}/${1##*/}" 0
  fi
  shift 2
done 2>/dev/null
printf '\002end\001%s' "$jr_delimiter"
read -r _
