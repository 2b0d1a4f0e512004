#!/bin/sh
# Usage: isolated.sh COMMAND...
#
# TensorFlow's servers, and its clients too, listen on every interface and admit anyone. So this runs
# the command in a network namespace that has only loopback.
set -eu
PATH=$PATH:/usr/sbin:/sbin
export no_proxy='*' no_grpc_proxy='*'
unset http_proxy https_proxy grpc_proxy

# tensord chooses Reno on loopback. So that benchmarks are fair, its peers get that too.
prepare='ip link set lo up &&
  ip route replace local 127.0.0.1 dev lo table local scope host congctl reno'

for flags in --net '--net --map-root-user'; do
  # shellcheck disable=SC2086
  if unshare $flags sh -c "$prepare" 2>/dev/null; then
    exec unshare $flags sh -c "$prepare"' && exec "$@"' sh "$@"
  fi
done
echo "warning: network namespaces are not permitted, so other hosts can reach TensorFlow" >&2
exec "$@"
