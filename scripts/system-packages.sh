#!/bin/sh
# Installs the Debian packages that the demo and the tests use, and any named as arguments.
# Only bubblewrap and venv are essential: without the rest, the demo and the tests say what they leave out.
set -eu

missing=
for package in bubblewrap uidmap passt python3 python3-venv python3-pytest git curl procps nodejs php-cli "$@"; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing:$missing"
if command -v apt-get >/dev/null && $as_root apt-get update -qq &&
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null; then
  exit 0
fi
echo "Could not install:$missing" >&2
[ $# = 0 ] && command -v bwrap >/dev/null
