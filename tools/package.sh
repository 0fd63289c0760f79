# shellcheck shell=bash
# ./dev package: the Debian packages and the wheel, in build-package/.

# A commit without the release's tag comes before that release, and after earlier commits.
debian_version() {
    local version
    version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" meson.build)
    if git tag --points-at HEAD | grep -Fqx "v$version"; then
        echo "$version"
    else
        TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format="$version~git%cd.%h"
    fi
}

# dpkg-buildpackage writes into the source and beside it, so it gets a copy.
copy_source() {
    local file
    mkdir -p "$1"
    git ls-files -z --cached --others --exclude-standard |
        while IFS= read -rd '' file; do [[ ! -e $file ]] || printf '%s\0' "$file"; done |
        tar -c --null -T - | tar -x -C "$1"
}

# add_debian_folder SOURCE
add_debian_folder() {
    local maintainer="${DEBFULLNAME:-The tensord project} <${DEBEMAIL:-nobody@tensord.invalid}>"
    local control
    cp -a packaging/debian "$1"
    control=$(<packaging/debian/control)
    printf '%s\n' "${control/@MAINTAINER@/"$maintainer"}" >"$1/debian/control"
    cat >"$1/debian/changelog" <<END
tensord ($(debian_version)) unstable; urgency=medium

  * Built from commit $(git rev-parse --short HEAD).

 -- $maintainer  $(git log -1 --format=%cD)
END
}

# logged NAME COMMAND...: its output goes to build-package/NAME.log, and is shown if it fails.
logged() {
    local log=build-package/$1.log
    shift
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    echo "dev: that failed; all of its output is in $log" >&2
    return 1
}

build_debs() {
    local work=build-package/work
    echo "dev: building the Debian packages" >&2
    rm -rf "$work" build-package/*.deb build-package/debug
    copy_source "$work/tensord"
    add_debian_folder "$work/tensord"
    logged debian env -C "$work/tensord" dpkg-buildpackage --build=binary --no-sign --no-pre-clean
    mkdir build-package/debug
    find "$work" -maxdepth 1 -name '*-dbgsym_*' -exec mv -t build-package/debug {} +
    mv "$work"/*.deb build-package
    rm -rf "$work"
    printf '%s\n' build-package/*.deb
}

# auditwheel copies in the libraries that the first wheel takes from the system. The build folder stays.
# It has the depth and the flags of build/, so that ccache serves one from the other.
build_wheel() {
    local work=build-package/work tools=$PWD/.cache/wheel-tools werror=false
    ! grep -qs -e ' -Werror ' build/build.ninja || werror=true
    need_python_tools "$tools" tools/wheel-requirements.txt
    echo "dev: building the wheel" >&2
    rm -rf "$work" build-package/*.whl
    mkdir -p "$work"
    local -x PATH=$tools/bin:$PATH
    logged wheel pyproject-build --wheel --no-isolation --outdir "$work" -Cbuild-dir=build-wheel \
        -Csetup-args=-Dbundle=true -Csetup-args=-Dwerror=$werror
    logged auditwheel auditwheel repair --wheel-dir build-package "$work"/*.whl
    rm -rf "$work"
    printf '%s\n' build-package/*.whl
}
