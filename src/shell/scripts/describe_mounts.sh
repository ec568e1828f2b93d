# shellcheck shell=sh
# Prints overlayfs's defaults on the first line, "rm" on the second if there is one, and then the mount table.
: "${jr_delimiter:?}"

for jr_name in metacopy redirect_dir; do
  read -r jr_value <"/sys/module/overlay/parameters/$jr_name" && [ "$jr_value" = N ] || printf '%s=on,' "$jr_name"
done 2>/dev/null
echo
if command -v rm >/dev/null; then echo rm; else echo; fi
while read -r jr_line; do printf '%s\n' "$jr_line"; done </proc/self/mountinfo
printf '\001%s' "$jr_delimiter"
read -r _
