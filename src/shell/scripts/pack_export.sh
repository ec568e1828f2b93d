# shellcheck shell=sh
# Writes a tar of what the globs in $jr_patterns match in $jr_directory. Then come the marker, how it ended, and the marker.
: "${jr_delimiter:?}" "${jr_directory:?}" "${jr_patterns:?}"

jr_end() {
  printf '\001%s%s %s\001%s' "$jr_delimiter" "$1" "$2" "$jr_delimiter"
  read -r _
  exit
}

command -v tar >/dev/null || jr_end no-tar
unset CDPATH TAR_OPTIONS TAPE
cd -P "$jr_directory" || jr_end missing "$jr_directory"
jr_top=$(pwd -P)

eval "set -- $jr_patterns"
jr_count=$#
jr_matches=//
IFS=
for jr_pattern; do
  jr_before=$#
  for jr_path in $jr_pattern; do
    [ -e "$jr_path" ] || [ -L "$jr_path" ] || continue
    # In some shells `.*` matches these.
    case /$jr_path in */. | */..) [ "$jr_pattern" = . ] || continue ;; esac
    case $jr_path in */*)
      case $(cd -P "./${jr_path%/*}" && pwd -P)/ in "${jr_top%/}"/*) ;; *) jr_end outside "$jr_path" ;; esac
      ;;
    esac
    set -- "$@" "$jr_path"
    jr_matches=$jr_matches$jr_path//
  done
  [ $# -gt "$jr_before" ] || jr_end missing "$jr_pattern"
done
shift "$jr_count"

# Whether $1 leads through a link that the archive will have too. jobrun would not unpack that.
jr_is_behind_packed_link() {
  jr_above=$1
  jr_has_link=false
  while [ "$jr_above" != . ]; do
    case $jr_above in */*) jr_above=${jr_above%/*} ;; *) jr_above=. ;; esac
    [ ! -L "$jr_above" ] || jr_has_link=true
    if "$jr_has_link"; then
      case $jr_matches in *"//$jr_above//"*) return 0 ;; esac
    fi
  done
  return 1
}

for jr_path; do
  if jr_is_behind_packed_link "$jr_path"; then
    jr_real=$(cd -P "./${jr_path%/*}" && printf %s/ "${PWD%/}")
    jr_path=${jr_real#"${jr_top%/}"/}${jr_path##*/}
  fi
  shift
  set -- "$@" "$jr_path"
done

set -- -- "$@"
case $(tar --version 2>/dev/null </dev/null) in *"GNU tar"*)
  # This format keeps the fractions of seconds, which build tools compare.
  set -- --format=posix --pax-option=delete=atime,delete=ctime --no-unquote --blocking-factor=256 "$@"
  ;;
esac
{ jr_said=$(LC_ALL=C tar -cf - "$@" 2>&1 >&3 </dev/null); } 3>&1
jr_end $? "$jr_said"
