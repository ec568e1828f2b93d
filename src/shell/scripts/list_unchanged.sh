# shellcheck shell=sh
# Runs in a fresh container of an image, with the overlay's upper directory of another container of that
# image at $jr_upper. It prints paths of the image that the upper directory says nothing about, each with
# the marker after it: all in $jr_directories, or if there are none, one for each directory that both have.
: "${jr_upper:?}" "${jr_delimiter:?}" "${jr_directories=}"

jr_exists() {
  [ -e "$1" ] || [ -L "$1" ]
}

jr_is_directory() {
  [ -d "$1" ] && [ ! -L "$1" ]
}

# $1 is a directory, and $2 is `one` or `all`.
jr_print_unchanged() {
  for jr_path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    if jr_exists "$jr_path" && ! jr_exists "$jr_upper$jr_path"; then
      printf '%s\001%s' "$jr_path" "$jr_delimiter"
      [ "$2" = all ] || return 0
    fi
  done
}

jr_visit() {
  for jr_child in "$jr_upper$1"/*/ "$jr_upper$1"/.[!.]*/ "$jr_upper$1"/..?*/; do
    jr_child=${jr_child%/}
    jr_directory=${jr_child#"$jr_upper"}
    if jr_is_directory "$jr_child" && jr_is_directory "$jr_directory"; then
      jr_print_unchanged "$jr_directory" one
      jr_visit "$jr_directory"
    fi
  done
}

cd "$jr_upper" || exit
eval "set -- $jr_directories"
[ $# != 0 ] || jr_visit ''
for jr_directory; do jr_print_unchanged "$jr_directory" all; done
printf '\002end\001%s' "$jr_delimiter"
read -r _
