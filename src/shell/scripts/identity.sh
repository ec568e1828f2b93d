# shellcheck shell=sh
# Sets $jr_greeting to one line: "jobrun", this shell's user and group ids, the capabilities that root would have
# here, for each of $jr_caches whether this user owns it, and where bash is.
: "${jr_caches=}"

while read -r jr_key jr_value _; do
  case $jr_key in
    Uid:) jr_uid=$jr_value ;;
    Gid:) jr_gid=$jr_value ;;
    CapBnd:) jr_caps=$jr_value ;;
  esac
done </proc/self/status

jr_owned=:
eval "set -- $jr_caches"
for jr_cache; do
  # The directory's time tells eviction when the cache was last used.
  touch -c "$jr_cache" 2>/dev/null
  # shellcheck disable=SC3067 # dash, busybox and bash all have -O
  if [ -O "$jr_cache" ]; then jr_owned=${jr_owned}y; else jr_owned=${jr_owned}n; fi
done

# shellcheck disable=SC2034 # for the script that follows
jr_greeting="jobrun $jr_uid $jr_gid $jr_caps $jr_owned $(command -v bash || { [ -x /bin/bash ] && echo /bin/bash; })"
