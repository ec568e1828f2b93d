# shellcheck shell=sh
# Readies a container for the user $jr_uid:$jr_gid. Only root gets anything done here, and each part
# may fail: the image may be read-only, or lack the tools.
: "${jr_uid:?}" "${jr_gid:?}" "${jr_name:?}"

# A file that is mounted from the host is not ours to edit.
jr_append() {
  while read -r _ _ _ _ jr_point _; do
    case $jr_point in /etc | "$1") return ;; esac
  done </proc/self/mountinfo
  [ -L "$1" ] || printf '\n%s\n' "$2" >>"$1"
}

# Whether field 1 (the name) or field 3 (the id) of some line of the file $1 is $2.
jr_listed() {
  while IFS=: read -r jr_entry _ jr_id _; do
    [ "$jr_entry" != "$2" ] && [ "$jr_id" != "$2" ] || return 0
  done <"$1"
  return 1
}

{
  # Older versions of git read this setting from no other place.
  jr_append /etc/gitconfig '[safe] directory = *'
  if [ "$jr_uid" != 0 ]; then
    mkdir -m 1777 /jobrun-home
    # The container's options may name a home that this user could not make.
    case $HOME in /root) ;; /*) [ -e "$HOME" ] || { mkdir -p "$HOME" && chown "$jr_uid:$jr_gid" "$HOME"; } ;; esac
    ! jr_listed /etc/passwd "$jr_name" || jr_name=jobrun$jr_uid
    jr_listed /etc/group "$jr_gid" || jr_append /etc/group "jobrun$jr_gid:x:$jr_gid:"
    jr_listed /etc/passwd "$jr_uid" ||
      jr_append /etc/passwd "$jr_name:x:$jr_uid:$jr_gid::/jobrun-home/$jr_uid:/bin/sh"
  fi
} 2>/dev/null
