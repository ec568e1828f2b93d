# shellcheck shell=sh
# A container's first process. It starts the shell $0 on its own stdin, passes signals on to that, and
# collects every orphan that ends. Many engines lack docker-init, which would do the same.

exec 3<&0
"$0" -s <&3 3<&- &
jr_child=$!
trap 'kill -TERM $jr_child' TERM
trap 'kill -USR1 $jr_child' USR1
trap 'kill -USR2 $jr_child' USR2
trap 'kill -WINCH $jr_child' WINCH
# A signal ends the wait early.
until wait $jr_child; do
  kill -0 $jr_child 2>/dev/null || exit 1
done
