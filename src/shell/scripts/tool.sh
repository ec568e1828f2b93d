# shellcheck shell=sh
# Runs a vendor's tool on the cards' machine. It prints "found" first, or nothing if there is no such tool.
: "${jr_command:?}" "${jr_program_folders=}" "${jr_library_folders=}"

eval "set -- /usr/local/bin /usr/local/sbin $jr_program_folders"
for jr_folder; do PATH=$PATH:$jr_folder; done
eval "set -- $jr_library_folders"
for jr_folder; do
  [ ! -d "$jr_folder" ] || export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$jr_folder"
done
eval "set -- $jr_command"
command -v "$1" >/dev/null || exit 0
echo found
LC_ALL=C exec "$@" 2>&1 </dev/null
