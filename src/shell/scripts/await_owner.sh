# shellcheck shell=sh
# A pod's command. If jobrun died while the pod was pending, nobody will attach, and the cards must not wait.

(sleep 60 && kill $$) </dev/null >/dev/null 2>&1 &
read -r _
kill $!
exec /bin/sh -s
