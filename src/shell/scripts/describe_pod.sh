# shellcheck shell=sh
# Prints three lines: the architecture, the number of CPUs, and the value of the variable named $jr_variable.
: "${jr_variable:?}"

jr_cpus=0
while read -r jr_key _; do
  [ "$jr_key" != processor ] || jr_cpus=$((jr_cpus + 1))
done </proc/cpuinfo
printf '%s\n' "$(uname -m)" "$jr_cpus"
eval "printf '%s\n' \"\${$jr_variable-}\""
