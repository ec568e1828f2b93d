# shellcheck shell=sh
# Runs in a fresh container of an image, with the overlay's upper folder of another container of that
# image at $jr_upper. It prints paths of the image that the upper folder says nothing about, each with
# the marker after it: all in $jr_folders, or if there are none, one for each folder that both have.
: "${jr_upper:?}" "${jr_fence:?}" "${jr_folders=}"

jr_exists() {
  [ -e "$1" ] || [ -L "$1" ]
}

jr_is_folder() {
  [ -d "$1" ] && [ ! -L "$1" ]
}

# $1 is a folder, and $2 is `one` or `all`.
jr_print_unchanged() {
  for jr_path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    if jr_exists "$jr_path" && ! jr_exists "$jr_upper$jr_path"; then
      printf '%s\001%s' "$jr_path" "$jr_fence"
      [ "$2" = all ] || return 0
    fi
  done
}

jr_visit() {
  for jr_child in "$jr_upper$1"/*/ "$jr_upper$1"/.[!.]*/ "$jr_upper$1"/..?*/; do
    jr_child=${jr_child%/}
    jr_folder=${jr_child#"$jr_upper"}
    if jr_is_folder "$jr_child" && jr_is_folder "$jr_folder"; then
      jr_print_unchanged "$jr_folder" one
      jr_visit "$jr_folder"
    fi
  done
}

cd "$jr_upper" || exit
eval "set -- $jr_folders"
[ $# != 0 ] || jr_visit ''
for jr_folder; do jr_print_unchanged "$jr_folder" all; done
printf '\002end\001%s' "$jr_fence"
read -r _
