#!/bin/sh
# Makes the image `jobrun-tutorial` from the program in the package busybox-static, with no registry.
set -eu
files=$(mktemp -d)
trap 'rm -r "$files"' EXIT

mkdir "$files/bin"
cp /bin/busybox "$files/bin"
for tool in $(/bin/busybox --list); do
  [ "$tool" = busybox ] || ln -s busybox "$files/bin/$tool"
done
tar -C "$files" -c bin | docker import - jobrun-tutorial
