# shellcheck shell=sh
# Lives as long as jobrun holds its stdin open, and takes the job with it. In a container it is the
# main process. A line on stdin is a new deadline, in seconds from now, or "=" and the process groups
# to kill at the end. Needs marked.sh.
: "${jr_series:?}" "${jr_shares_pids:?}" "${jr_greeting:=ready}"

jr_end() {
  # In a shared PID namespace the engine calls a container stopped before its processes have gone.
  [ "$jr_shares_pids" = false ] || jr_kill_marked "$jr_series"
  for jr_group in $jr_groups; do kill -KILL "-$jr_group"; done 2>/dev/null
  [ -z "$jr_timer" ] || kill "$jr_timer" 2>/dev/null
  exit 0
}
jr_timer='' jr_groups=''
trap jr_end ALRM TERM
trap 'jr_signalled=yes; echo cancel' USR1
trap 'jr_signalled=yes; echo superseded' USR2
trap '' PIPE
# Only now is it safe to signal this shell.
echo "$jr_greeting"

while jr_signalled=; read -r jr_seconds || [ -n "$jr_signalled" ]; do
  case $jr_seconds in
    '') continue ;;
    =*) jr_groups=${jr_seconds#=} && continue ;;
  esac
  [ -z "$jr_timer" ] || kill "$jr_timer" 2>/dev/null
  (
    trap 'kill $!; exit' TERM
    sleep "$jr_seconds" &
    wait $! && kill -ALRM $$
  ) </dev/null >/dev/null 2>&1 &
  jr_timer=$!
done
jr_end
