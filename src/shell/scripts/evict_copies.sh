# shellcheck shell=sh
# Makes room among the pull requests' caches of a cluster, which are the directories in $jr_store. The least recently
# used go until the rest fit in $jr_limit KiB, and the disk has $jr_reserve KiB to spare. Needs cache_files.sh.
#
# $jr_caches has a pair for each of this job's caches: its name in the store, and where its base is. Pods share no
# locks. So a file in NAME.until is named after the time until which a job may use NAME, $jr_seconds from its start.
: "${jr_store:?}" "${jr_caches:?}" "${jr_seconds:?}" "${jr_limit:?}" "${jr_reserve:?}"

jr_now=$(date +%s) && cd "$jr_store" || exit 0

jr_is_in_use() {
  for jr_until in "$1.until"/[0-9]*; do
    [ ! -e "$jr_until" ] || [ "${jr_until##*/}" -lt "$jr_now" ] || return 0
  done
  return 1
}

jr_is_new=false
jr_needed=0
eval "set -- $jr_caches"
while [ $# != 0 ]; do
  jr_is_in_use "$1" || rm -f "$1.until"/*
  mkdir -p "$1.until" && true >"$1.until/$((jr_now + jr_seconds))"
  if ! jr_has_files "$1"; then
    jr_is_new=true
    jr_needed=$((jr_needed + $(jr_size "$2")))
  fi
  shift 2
done
# Measuring is slow, so only a pull request's first run does it.
[ $jr_is_new = true ] || exit 0

for jr_old in old.*; do jr_remove "$jr_old"; done
jr_total=$(($(jr_size .) + jr_needed))
# shellcheck disable=SC2045 # jobrun has chosen these names
for jr_name in $(ls -dtr -- *.until); do
  [ $jr_total -gt "$jr_limit" ] || [ "$(jr_free .)" -lt $((jr_needed + jr_reserve)) ] || break
  jr_name=${jr_name%.until}
  jr_is_in_use "$jr_name" && continue
  # No job must find half of it.
  mv -f "$jr_name" "old.$jr_name"
  jr_total=$((jr_total - $(jr_size "old.$jr_name")))
  jr_is_in_use "$jr_name" || jr_remove "$jr_name.until"
  jr_remove "old.$jr_name"
done
exit 0
