# shellcheck shell=sh
# Writes a checksum of the names, sizes and times of change of the files in $jr_directory, and then the end.
# Test reports and Python's caches are left out. If the image's tools cannot do it, no two answers are the same.
: "${jr_delimiter:?}" "${jr_directory:?}" "${jr_reports=}" "${jr_report_directories=}"

jr_find() { find . -xdev \( -name __pycache__ -o -name .pytest_cache \) -prune -o "$@"; }

jr_describe_others() {
  eval "set -- $jr_reports $jr_report_directories"
  for jr_path; do
    shift
    set -- "$@" ! -path "$jr_path"
  done
  jr_find "$@" \( -type d -print -o -exec stat -c '%n %s %z' {} + \)
}

# A pattern such as **/*.xml also matches files that are no reports.
jr_describe_lookalikes() {
  eval "set -- $jr_reports"
  for jr_path; do
    jr_find -path "$jr_path" -type f -exec grep -L '<testsuite' {} + | while IFS= read -r jr_file; do
      stat -c '%n %s %z' "$jr_file"
    done
  done
}

{
  { cd "$jr_directory" && jr_describe_lookalikes && jr_describe_others; } || echo "$jr_delimiter"
} 2>/dev/null </dev/null | md5sum
printf '\001%s' "$jr_delimiter"
read -r _
