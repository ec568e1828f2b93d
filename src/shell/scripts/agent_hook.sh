# shellcheck shell=sh
# A job hook of GitHub's runner agent. It tells jobrun that a job has `started` or is `completed`. The
# hook that the machine had before runs inside that job's run.
: "${jr_program:?}" "${jr_socket:?}" "${jr_event:?}" "${jr_own_hook=}"

jr_tell() {
  "$jr_program" wrap-hook "$jr_socket" "$jr_event" "$PPID"
}

# The agent brings its own, in `externals` beside the worker's directory.
jr_run_node() {
  jr_node=node
  for jr_file in "$(dirname "$(readlink "/proc/$PPID/exe")")"/../externals/node[0-9][0-9]/bin/node; do
    if "$jr_file" --version >/dev/null 2>&1; then jr_node=$jr_file; fi
  done
  "$jr_node" "$@"
}

# As the agent would run it.
jr_run_own_hook() {
  case $jr_own_hook in
    '') ;;
    *.js) jr_run_node "$jr_own_hook" ;;
    *.ps1) pwsh -File "$jr_own_hook" ;;
    *) bash --noprofile --norc -e -o pipefail "$jr_own_hook" ;;
  esac
}

jr_code=0
if [ "$jr_event" = started ]; then
  jr_tell && jr_run_own_hook || jr_code=$?
else
  jr_run_own_hook || jr_code=$?
  jr_tell || jr_code=$?
fi
exit "$jr_code"
