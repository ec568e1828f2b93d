# shellcheck shell=sh
# Runs a vendor's tool on the cards' machine. It prints "found" first, or nothing if there is no such tool.
: "${jr_command:?}" "${jr_program_directories=}" "${jr_library_directories=}"

eval "set -- /usr/local/bin /usr/local/sbin $jr_program_directories"
for jr_directory; do PATH=$PATH:$jr_directory; done
eval "set -- $jr_library_directories"
for jr_directory; do
  [ ! -d "$jr_directory" ] || export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$jr_directory"
done
eval "set -- $jr_command"
command -v "$1" >/dev/null || exit 0
echo found
LC_ALL=C exec "$@" 2>&1 </dev/null
