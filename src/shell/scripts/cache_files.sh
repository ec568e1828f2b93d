# shellcheck shell=sh
# What copy_cache.sh and evict_copies.sh ask about a cache's directory.

# Whether the directory $1 has anything in it, apart from an unfinished copy.
jr_has_files() {
  for jr_entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ "$jr_entry" != "$1/.jobrun-copy" ] || continue
    if [ -e "$jr_entry" ] || [ -L "$jr_entry" ]; then return 0; fi
  done
  return 1
}

# Prints how many KiB the directory $1 takes.
jr_size() {
  du -sk "$1" 2>/dev/null | { read -r jr_kib _; echo "${jr_kib:-0}"; }
}

# Prints how many KiB are free on the disk of $1.
jr_free() {
  df -Pk "$1" | { read -r _; read -r _ _ _ jr_kib _; echo "${jr_kib:-0}"; }
}

# Removes a tree, even one with read-only directories.
jr_remove() {
  rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1" && rm -rf "$1"; } 2>/dev/null
}
