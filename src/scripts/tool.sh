# shellcheck shell=sh
# Runs a vendor's tool on the cards' machine. It prints "found" first, or nothing if there is no such tool.
: "${jr_command:?}"

PATH=$PATH:/usr/local/bin:/usr/local/sbin:/usr/local/corex/bin
for jr_folder in /usr/local/corex/lib64 /usr/local/Ascend/driver/lib64/common /usr/local/Ascend/driver/lib64/driver; do
  [ ! -d "$jr_folder" ] || export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$jr_folder"
done
eval "set -- $jr_command"
command -v "$1" >/dev/null || exit 0
echo found
LC_ALL=C exec "$@" 2>&1 </dev/null
