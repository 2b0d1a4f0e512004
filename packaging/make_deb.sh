#!/bin/sh
# Usage: make_deb.sh FOLDER VERSION SOURCE...
#
# Builds the Debian packages in FOLDER, from a copy of the sources, so that the tree stays clean.
set -eu

folder=$1
version=$2
shift 2
tree=$folder/tensord-$version

rm -rf "$folder"
mkdir -p "$tree"
cp --parents "$@" "$tree"
cp -r packaging/debian "$tree"
needed=$(scripts/packages.sh list build | paste -s -d ,)
sed -i "s/@BUILD_DEPENDS@/$needed/" "$tree/debian/control"

seconds=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
cat >"$tree/debian/changelog" <<END
tensord ($version) unstable; urgency=medium

  * Build version $version from source.

 -- $(sed -n 's/^Maintainer: //p' packaging/debian/control)  $(date -u -R -d "@$seconds")
END

# The packages are built with Debian's flags, whatever the make above was given.
unset MAKEFLAGS MAKELEVEL MFLAGS SANITIZE WERROR PREFIX DESTDIR
if ! (cd "$tree" && dpkg-buildpackage --build=binary --no-sign --ignore-builtin-builddeps) \
  >"$folder/log" 2>&1; then
  tail -n 40 "$folder/log" >&2
  exit 1
fi
rm -rf "$tree"
