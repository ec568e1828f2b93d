#!/bin/sh
# Tests one operation of the calculator.
case $1 in
  add) expected=9 ;;
  subtract) expected=3 ;;
  multiply) expected=18 ;;
  divide) expected=2 ;;
esac

if [ -n "${JOBRUN_DEVICES:-}" ]; then
  echo "my cards: $JOBRUN_DEVICES"
  # A real test would use them now.
  sleep 1
fi

answer=$(./calc "$1" 6 3)
echo "$1 6 3: expected $expected, got $answer"
[ "$answer" = "$expected" ]
