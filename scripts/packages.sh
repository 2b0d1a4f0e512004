#!/bin/sh
# Usage: packages.sh check|install|list GROUP...
#
# Finds what a group (client, tls, zstd, build, python, test, profile, load, peers, fuzz, lint, deb
# or guest) needs and this machine lacks. `check` names the Debian packages and fails; `install` names
# and installs them, through sudo if need be. `list` prints all that the groups need, one to a line.
set -eu

mode=$1
shift
cc=${CC:-cc}

has_command() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null 2>&1; }
has_header() { printf '#include <%s>\n' "$1" | $cc -E -x c - >/dev/null 2>&1; }
has_library() { PATH=$PATH:/usr/sbin:/sbin ldconfig -p | grep -qF "$1"; }
has_venv() { python3 -c 'import ensurepip, venv' >/dev/null 2>&1; }
has_libfuzzer() { ls "$(clang --print-runtime-dir)"/libclang_rt.fuzzer*; } >/dev/null 2>&1
has_python_headers() {
  test -e "$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"
} 2>/dev/null

# need PACKAGE TEST...
need() {
  package=$1
  shift
  if [ "$mode" = list ]; then
    echo "$package"
  else
    "$@" || missing="$missing $package"
  fi
}

need_client() {
  need gcc has_command "${cc%% *}"
  need libc6-dev has_header stdio.h
  need protobuf-compiler has_command protoc
  need libprotobuf-dev has_header google/protobuf/descriptor.proto
  need nanopb has_command protoc-gen-nanopb
  need libnanopb-dev has_header pb_encode.h
}

need_tls() {
  need libssl-dev has_header openssl/ssl.h
}

need_zstd() {
  need libzstd-dev has_header zstd.h
  need libxxhash-dev has_header xxhash.h
}

need_build() {
  need_client
  need_tls
  need_zstd
  need libuv1-dev has_header uv.h
  need libprotobuf-c-dev has_header protobuf-c/protobuf-c.h
  need protobuf-c-compiler has_command protoc-c
  need libjansson-dev has_header jansson.h
  need libzip-dev has_header zip.h
  need libsnappy-dev has_header snappy-c.h
  need zlib1g-dev has_header zlib.h
  need libbsd-dev has_header bsd/sys/tree.h
  need libsystemd-dev has_header systemd/sd-daemon.h
  need libnghttp2-dev has_header nghttp2/nghttp2.h
}

need_python() {
  need python3-dev has_python_headers
}

need_test() {
  need_python
  need git has_command git
  need libcmocka-dev has_header cmocka.h
  need libopenblas0 has_library libopenblas.so.0
  need pkgconf has_command pkg-config
  need python3-venv has_venv
  need openssl has_command openssl
  need curl has_command curl
  need iproute2 has_command ip
  need systemd has_command systemd-analyze
  need qemu-user has_command qemu-x86_64
  need man-db has_command mandb
  need bash-completion test -e /usr/share/bash-completion/bash_completion
}

need_profile() {
  need valgrind has_command valgrind
}

need_load() {
  need nghttp2-client has_command h2load
}

need_peers() {
  need g++ has_command g++
  need redis-tools has_command redis-check-rdb
  # Mooncake's wheel links to these.
  need libcurl4 has_library libcurl.so.4
  need libibverbs1 has_library libibverbs.so.1
  need libnuma1 has_library libnuma.so.1
}

need_fuzz() {
  need clang has_command clang
  need libclang-rt-dev has_libfuzzer
  need libcmocka-dev has_header cmocka.h
}

need_lint() {
  need clang-format has_command clang-format
  need clang-tidy has_command clang-tidy
}

need_deb() {
  need debhelper has_command dh
  need lintian has_command lintian
}

need_guest() {
  need debootstrap has_command debootstrap
  need e2fsprogs has_command mke2fs
  need qemu-system-x86 has_command qemu-system-x86_64
}

missing=
for group in "$@"; do "need_$group"; done
[ -n "$missing" ] || exit 0

echo "Missing packages:$missing" >&2
if [ "$mode" = check ] || ! has_command apt-get; then
  echo "On Debian: sudo apt-get install$missing" >&2
  exit 1
fi

as_root=
if [ "$(id -u)" != 0 ]; then
  has_command sudo || { echo "As root, run: apt-get install$missing" >&2; exit 1; }
  as_root=sudo
fi
echo "Installing them${as_root:+ through sudo}." >&2
$as_root apt-get -qq update
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing >/dev/null
