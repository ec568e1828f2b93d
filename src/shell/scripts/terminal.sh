# shellcheck shell=sh
# Becomes an interactive shell where a phase would run. It is in a file, which holds secrets. Needs enter.sh.
: "${jr_files:?}" "${jr_rows:?}" "${jr_columns:?}"

true >"$0"
stty rows "$jr_rows" cols "$jr_columns" 2>/dev/null
jr_enter
