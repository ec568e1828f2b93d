# shellcheck shell=sh
# Fills the cache $jr_own, if it is empty, with a copy of the cache $jr_base. It prints one line: "kept", "copied",
# "lacks PROGRAM", "full KIB" if the disk would have that much less than $jr_reserve KiB, or "failed WHY".
# Needs cache_files.sh.
#
# The copy is made in .jobrun-copy/run.ID, and becomes .jobrun-copy/files when it is whole. Only then are its entries
# moved up, which any later run can finish. The lock only saves work: without it, a run takes an earlier run's
# directory away, and that run's copy fails.
: "${jr_own:?}" "${jr_base:?}" "${jr_run:?}" "${jr_reserve:?}"

jr_work=$jr_own/.jobrun-copy
jr_whole=$jr_work/files
jr_mine=$jr_work/run.$jr_run
jr_part=$jr_mine/files
jr_began=$jr_mine/began
export LC_ALL=C jr_base jr_own jr_part jr_began

jr_remove_unfinished() {
  for jr_other in "$jr_work"/run.*; do
    mv -f "$jr_other" "$jr_work/old.$jr_run.${jr_other##*.}" 2>/dev/null
  done
  for jr_other in "$jr_work"/old.*; do jr_remove "$jr_other"; done
}

# Whether the file system can give a copy the same blocks as its original, until one of the two is written.
jr_can_reflink() {
  find "$jr_base" -type f -size +0 2>/dev/null |
    { IFS= read -r jr_file && cp --reflink=always "$jr_file" "$jr_mine/trial" 2>/dev/null; }
}

# A running job may write the base. What it changes during the copy is left out, since that may be half a file.
# This fails if a file has gone, since that file may also have come back unnoticed.
jr_drop_changed() {
  # The outer find must not see the braces of the inner one.
  export jr_newer jr_braces='{}'
  # shellcheck disable=SC2016 # for the inner shell
  find . ! -type d -exec "$0" -c '
    cd "$jr_base" || exit
    jr_left=$(find "$@" -prune "$jr_newer" "$jr_began" ! -exec rm -f "$jr_part/$jr_braces" ";" -print) &&
      [ -z "$jr_left" ] && exit
    for jr_file; do [ -e "$jr_file" ] || [ -L "$jr_file" ] || rm -f "$jr_part/$jr_file"; done
    exit 1' sh {} + 2>/dev/null
}

# A job may take an empty directory for a finished download.
jr_drop_emptied() {
  # shellcheck disable=SC2016 # for the inner shell
  find . -depth -type d -exec "$0" -c '
    for jr_directory; do
      [ -d "$jr_base/$jr_directory" ] && ! [ "$jr_base/$jr_directory" -nt "$jr_began" ] || rmdir "$jr_directory"
    done' sh {} + 2>/dev/null
}

# Without a container, a link that has the base's name in it would let the job write there.
jr_redirect_links() {
  set -- -lname "*/${jr_base##*/}*"
  find . -prune "$@" >/dev/null 2>&1 || set -- -type l
  # shellcheck disable=SC2016 # for the inner shell
  find . "$@" -exec "$0" -c '
    jr_name=/${jr_base##*/}
    for jr_link; do
      jr_to=$(readlink "$jr_link")
      case $jr_to in *"$jr_name"*) ln -sfn "${jr_to%%"$jr_name"*}/${jr_own##*/}${jr_to#*"$jr_name"}" "$jr_link" ;; esac
    done' sh {} + 2>/dev/null
}

# Files may go from the base at any time. After any other error, this says why and fails.
jr_copy_files() {
  jr_errors=$(cp -a "$@" "$jr_base/." "$jr_part" 2>&1) && return
  [ $? = 1 ] && [ -n "$jr_errors" ] || return
  printf '%s\n' "$jr_errors" | while IFS= read -r jr_error; do
    case $jr_error in
      *'No such file or directory' | *'replaced while being copied') ;;
      *) echo "failed $jr_error" && exit 1 ;;
    esac
  done
}

# Makes $jr_whole, or says why not and fails.
jr_copy() {
  mkdir "$jr_mine" || return
  jr_reflink=
  if jr_can_reflink; then
    jr_reflink=--reflink=auto
  else
    jr_lack=$(($(jr_size "$jr_base") + jr_reserve - $(jr_free "$jr_own")))
    [ "$jr_lack" -le 0 ] || { echo "full $jr_lack" && return 1; }
  fi
  true >"$jr_began" || return
  jr_newer=-cnewer
  # busybox compares only times of modification, and only their seconds.
  find "$jr_mine" -cnewer "$jr_mine" >/dev/null 2>&1 || { jr_newer=-newer && sleep 1; }
  jr_copy_files ${jr_reflink:+"$jr_reflink"} || return
  cd "$jr_part" || return
  jr_tries=10
  until jr_drop_changed; do
    jr_tries=$((jr_tries - 1))
    [ $jr_tries != 0 ] || { echo 'failed the base keeps changing' && return 1; }
  done
  jr_drop_emptied
  jr_redirect_links
  # Another run may have been quicker.
  jr_has_files "$jr_own" || mv -f "$jr_part" "$jr_work/" 2>/dev/null || [ -d "$jr_whole" ]
}

jr_move_up() {
  for jr_entry in "$jr_whole"/* "$jr_whole"/.[!.]* "$jr_whole"/..?*; do
    jr_to=$jr_own/${jr_entry##*/}
    if [ -e "$jr_to" ] || [ -L "$jr_to" ]; then continue; fi
    mv -f "$jr_entry" "$jr_own/" 2>/dev/null && continue
    # Only root can move a read-only directory.
    [ ! -e "$jr_entry" ] || { chmod u+w "$jr_entry" && mv -f "$jr_entry" "$jr_own/"; } || return
  done
  # This gives the cache's own directory the owner and the mode of the base's.
  jr_has_files "$jr_whole" || cp -a "$jr_whole/." "$jr_own/" 2>/dev/null
  jr_remove "$jr_whole"
}

jr_fill() {
  flock 9 2>/dev/null
  jr_remove_unfinished
  if [ ! -d "$jr_whole" ] && ! jr_has_files "$jr_own" && jr_has_files "$jr_base"; then
    mkdir -p "$jr_work" && jr_copy || return
  fi
  if [ -d "$jr_whole" ]; then jr_move_up && echo copied; else echo kept; fi
}

if [ ! -e "$jr_work" ] && { jr_has_files "$jr_own" || ! jr_has_files "$jr_base"; }; then
  echo kept
  exit
fi
for jr_program in cp mv rm mkdir rmdir find du df; do
  command -v $jr_program >/dev/null || { echo "lacks $jr_program" && exit; }
done
# An earlier job of this pull request could write here.
for jr_path in "$jr_work" "$jr_work/lock" "$jr_whole"; do
  [ ! -L "$jr_path" ] || rm -f "$jr_path"
done
mkdir -p "$jr_work" && (jr_fill) 9>>"$jr_work/lock"
jr_remove "$jr_mine"
rm -f "$jr_work/lock"
rmdir "$jr_work" 2>/dev/null
