# shellcheck shell=sh
# A line on stdin means that all is clean. An end without one means that the owner is gone.
trap '' HUP INT TERM TTIN TTOU
read -r _ && exit
kill -TERM 0
exec "${JR_PROGRAM:?}" reap "${JR_RUN:?}"
