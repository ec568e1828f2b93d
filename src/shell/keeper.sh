# shellcheck shell=sh
# The container's main process. It lives as long as jobrun holds its stdin open, and the engine
# removes the container when it ends. Each line on stdin is a new deadline, in seconds from now.
# Needs marked.sh.
: "${jr_series:?}" "${jr_shares_pids:?}"

jr_end() {
  # In a shared PID namespace the engine calls a container stopped before its processes have gone.
  [ "$jr_shares_pids" = false ] || jr_kill_marked "$jr_series"
  exit 0
}
trap jr_end ALRM TERM
trap 'jr_signalled=yes; echo cancel' USR1
trap '' PIPE

jr_timer=
while jr_signalled=; read -r jr_seconds || [ -n "$jr_signalled" ]; do
  [ -n "$jr_seconds" ] || continue
  [ -z "$jr_timer" ] || kill "$jr_timer" 2>/dev/null
  (
    trap 'kill $!; exit' TERM
    sleep "$jr_seconds" &
    wait $! && kill -ALRM $$
  ) </dev/null >/dev/null 2>&1 &
  jr_timer=$!
done
jr_end
