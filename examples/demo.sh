#!/bin/sh
# Starts a private daemon, sends it a file, lists it, fetches it back, compares, and stops.
# Usage: demo.sh [BUILD FOLDER]
set -eu

PATH=$(cd "${1:-build}" && pwd)/bin:$PATH
folder=$(mktemp -d)
cd "$folder"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# A 2x3 array of float32, as np.save writes it.
printf '\223NUMPY\1\0v\0%-117s\n' "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }" >weights.npy
printf '\0\0\200\77\0\0\0\100\0\0\100\100\0\0\200\100\0\0\240\100\0\0\300\100' >>weights.npy

export TENSORD_ADDR=unix:tensord.sock
echo "\$ tensord --listen $TENSORD_ADDR &"
mkfifo log
tensord --listen "$TENSORD_ADDR" 2>log &
daemon=$!
trap 'kill "$daemon" 2>/dev/null || :; rm -rf "$folder"' EXIT
trap 'exit 1' INT TERM
exec 3<log
read -r ready <&3
echo "$ready"

show tensorctl send weights.npy
show tensorctl ls
show tensorctl stat weights --values
show tensorctl get weights -o fetched.npy
show cmp weights.npy fetched.npy
echo "The files are the same."

show kill "$daemon"
cat <&3
wait "$daemon"
