# shellcheck shell=sh
# jr_set_mark gives this shell, and all that it starts, the mark $1. marked.sh reads it.
#
# If the limit on locks is too low to hold it, the limit on resident memory does, which Linux does not
# enforce either. That is set in KiB, so it has room for only the last digits.

jr_set_mark() {
  # shellcheck disable=SC3045 # one of the first two is the limit on locks in every shell
  { ulimit -x "$1" || ulimit -w "$1" || ulimit -m "1${1#???}"; } 2>/dev/null
}

jr_marks_work() {
  [ -r /proc/self/limits ] && (jr_set_mark 999999999999999999)
}
