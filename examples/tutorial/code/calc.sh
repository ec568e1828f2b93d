#!/bin/sh
# A calculator with one bug.
case $1 in
  add) echo $(($2 + $3)) ;;
  subtract) echo $(($2 - $3)) ;;
  multiply) echo $(($2 + $3)) ;;
  divide) echo $(($2 / $3)) ;;
esac
