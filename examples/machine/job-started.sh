#!/bin/sh
set -e
# Remove what a crash or a power cut has left.
jobrun gc --local
# On a broken machine, fail at once and say why.
jobrun doctor --local
