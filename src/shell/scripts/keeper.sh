# shellcheck shell=sh
# A container's main process. It lives as long as jobrun holds its stdin open, and takes the job with it.
# A line on stdin is a new deadline, in seconds from now. With $jr_outlasts_owner, only a deadline or the
# line "end" ends it. It turns signals into the words of a `Message`. Needs marked.sh.
: "${jr_series:?}" "${jr_shares_pids:?}" "${jr_greeting:=ready}" "${jr_outlasts_owner:=false}"

# A shell that has just been forked can lose a TERM, so the timer is stopped by a KILL to its `sleep`.
jr_stop_timer() {
  [ -z "$jr_sleep" ] || kill -KILL "$jr_sleep" 2>/dev/null
  jr_sleep=
}

jr_start_timer() {
  command -v sleep >/dev/null || return 0
  jr_sleep=$(
    {
      sleep "$1" >/dev/null &
      echo $!
      exec >/dev/null
      wait $! && kill -ALRM $$
    } </dev/null 2>/dev/null &
  )
}

jr_end() {
  # In a shared PID namespace the engine calls a container stopped before its processes have gone.
  [ "$jr_shares_pids" = false ] || jr_kill_marked "$jr_series"
  jr_stop_timer
  exit 0
}
jr_sleep=''
trap 'jr_sleep=; jr_end' ALRM
trap jr_end TERM
trap 'jr_signalled=yes; echo cancel' USR1
trap 'jr_signalled=yes; echo superseded' USR2
trap 'jr_signalled=yes; echo intruded' WINCH
trap '' PIPE
# Only now is it safe to signal this shell.
echo "$jr_greeting"

while jr_signalled=; read -r jr_seconds || [ -n "$jr_signalled" ]; do
  case $jr_seconds in
    '') ;;
    end) jr_end ;;
    *) jr_stop_timer && jr_start_timer "$jr_seconds" ;;
  esac
done
while [ "$jr_outlasts_owner" = true ]; do sleep 1 || break; done
jr_end
