# shellcheck shell=sh
# Writes $jr_greeting into $jr_pipe, if that is a named pipe. It is opened for reading too, so that this never waits.
: "${jr_pipe:?}" "${jr_greeting:?}"

[ -p "$jr_pipe" ] && printf %s "$jr_greeting" 1<>"$jr_pipe"
