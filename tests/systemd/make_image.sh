#!/bin/sh
# Usage: make_image.sh FOLDER
#
# Writes vmlinuz, initrd.img and root.img there: a small Debian of this machine's release, without
# tensord, that runs agent.sh. It needs root, and takes it through sudo if need be.
set -eu

[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"
folder=$1
here=$(dirname "$0")
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $release" | head -n 1)

# The guest has no network, so it also gets the libraries that the packages depend on.
system=linux-image-cloud-amd64,systemd-sysv,libpam-systemd,dbus
tools=curl,iproute2,openssl,procps
libraries=libjansson4,libnghttp2-14,libopenblas0,libprotobuf-c1,libsnappy1v5,libuv1,libzip4

root=$(mktemp -d "${TMPDIR:-/var/tmp}/tensord-guest.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --arch=amd64 --variant=minbase --include="$system,$tools,$libraries" "$release" "$root" \
  ${mirror:+"$mirror"} >"$folder/debootstrap.log"

install "$here/agent.sh" "$root/usr/local/sbin"
install -m 644 "$here/agent.service" "$root/etc/systemd/system"
systemctl --quiet --root="$root" enable agent.service
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
echo 'deb [trusted=yes] file:/mnt ./' >"$root/etc/apt/sources.list"
echo '/dev/vdb /mnt ext4 ro' >"$root/etc/fstab"
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*

mv "$root"/boot/vmlinuz-* "$folder/vmlinuz"
mv "$root"/boot/initrd.img-* "$folder/initrd.img"
rm -f "$folder/root.img"
mke2fs -q -t ext4 -d "$root" "$folder/root.img" 2G >/dev/null
chown -R --reference="$folder" "$folder"
