# shellcheck shell=sh
# Unpacks what pack_memory.sh wrote. The tar follows on stdin once this has said "ready".

cd / || exit
echo ready
tar -xpf - && echo 'done'
