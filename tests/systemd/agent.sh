#!/bin/bash
# Runs in the guest, on its second serial port. A request is a script in base64, on one line. The
# answer is a line with the script's exit status and, in base64, its output.
stty raw -echo
echo ready
while read -r request; do
  output=$(mktemp -p /run)
  HOME=/root timeout 100 bash -e -o pipefail -c "$(base64 -d <<<"$request")" </dev/null >"$output" 2>&1
  echo "$? $(base64 -w 0 "$output")"
  rm "$output"
done
