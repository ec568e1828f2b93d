# shellcheck shell=sh
# Finds a driver's files on the cards' machine, and prints their paths, one a line. $jr_names holds
# globs for libraries that the loader knows, and names of programs.
: "${jr_names=}"

PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin
eval "set -- $jr_names"
for jr_name; do
  case $jr_name in *.so*) ;; *) command -v "$jr_name" ;; esac
done
# A line is like: libcuda.so.1 (libc6,x86-64) => /usr/lib64/libcuda.so.1
ldconfig -p | while read -r jr_library jr_rest; do
  case ${jr_rest%%)*} in *64*) ;; *) continue ;; esac
  for jr_name; do
    # shellcheck disable=SC2254 # it is a glob
    case $jr_library in $jr_name) [ ! -s "${jr_rest#*=> }" ] || printf '%s\n' "${jr_rest#*=> }" ;; esac
  done
done
