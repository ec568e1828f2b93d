# shellcheck shell=sh
# Reports what a phase can see of the cards and their driver. `jobrun doctor` judges it.

# Prints the loader's complaint, if it cannot load the library $1 into the program $2.
try_to_load() {
  { LD_PRELOAD=$1 "$2" --version </dev/null >/dev/null; } 2>&1 | head -n 3
}

# A static program ignores LD_PRELOAD, so this first finds one that does not.
load_driver() {
  for program in bash env python3 ls; do
    command -v "$program" >/dev/null || continue
    case $(try_to_load no-such-library.so "$program") in *no-such-library.so*) ;; *) continue ;; esac
    complaint=$(try_to_load "$DOCTOR_LIBRARY" "$program")
    case $complaint in *.so*) echo "$complaint" ;; *) echo loads ;; esac
    return
  done
}

list_nodes() {
  for node in $DOCTOR_NODES; do
    [ ! -e "$node" ] || echo "$node"
  done
}

list_cards() {
  # shellcheck disable=SC2086 # a command with its arguments
  ! command -v "${DOCTOR_LIST_CARDS%% *}" >/dev/null || $DOCTOR_LIST_CARDS 2>&1 || :
}

report() {
  printf '%s<<end-of-report\n%s\nend-of-report\n' "$1" "$2" >>"$JOBRUN_OUTPUT"
  printf '%s: %s\n' "$1" "$2"
}

[ -z "${DOCTOR_LIBRARY:-}" ] || report driver "$(load_driver)"
[ -z "${DOCTOR_NODES:-}" ] || report nodes "$(list_nodes)"
[ -z "${DOCTOR_LIST_CARDS:-}" ] || report listing "$(list_cards)"
