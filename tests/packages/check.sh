#!/usr/bin/env bash
# check.sh FOLDER: runs lintian on the packages in FOLDER, and then inside.sh in a fresh root of this
# machine's Debian release. `./dev package check` runs it as root, in a mount namespace of its own.
# Nothing of the host is mounted in the root.
set -euo pipefail
here=$(dirname "$0")
packages=$1

if [[ $(readlink /proc/self/ns/mnt) == $(readlink /proc/$PPID/ns/mnt) ]]; then
    echo "check: run this through ./dev package check" >&2
    exit 2
fi
if ! compgen -G "$packages/*.deb" >/dev/null || ! compgen -G "$packages/*.whl" >/dev/null; then
    echo "check: run ./dev package first" >&2
    exit 2
fi

lintian --allow-root --fail-on error,warning "$packages"/*.deb

root=$(mktemp -d)
remove_root() {
    ! mountpoint -q "$root/proc" || umount "$root/proc"
    if grep -Fq " $root/" /proc/mounts; then
        echo "check: $root stays, since something is mounted in it" >&2
    else
        rm -rf --one-file-system "$root"
    fi
}
trap remove_root EXIT

chmod 755 "$root"
# shellcheck disable=SC1091
release=$(source /etc/os-release && echo "$VERSION_CODENAME")
mmdebstrap --quiet --mode=root --variant=apt --skip=chroot/mount,cleanup/apt/lists \
    --dpkgopt=force-unsafe-io "$release" "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod +x "$root/usr/sbin/policy-rc.d"
mkdir "$root/packages"
cp "$packages"/*.deb "$packages"/*.whl "$here/inside.sh" "$root/packages"
mount -t proc proc "$root/proc"
env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root chroot "$root" /packages/inside.sh
