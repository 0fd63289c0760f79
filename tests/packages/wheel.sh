#!/usr/bin/env bash
# The wheel in /packages, in a Debian root that has only Python. See make_python_root in check.sh.
set -euo pipefail
cd /packages
wheel=$(echo /packages/*.whl)

fail() {
    echo "check: FAILED: $*" >&2
    exit 1
}

as_user() {
    setpriv --reuid nobody --regid nogroup --clear-groups env HOME=/tmp "$@"
}

# install ENVIRONMENT [PIP-OPTION...]
install() {
    "$1/bin/pip" install --quiet --no-index --no-compile --find-links /downloads "${@:2}" "$wheel"
}

[[ $wheel == *-abi3-manylinux* ]] || fail "$wheel is no manylinux wheel"
! ldconfig -p | grep -E 'blas|gfortran|libevent|jansson|liblua|protobuf|sleef' ||
    fail "the root has libraries that the wheel should bring"

echo "check: the wheel without PyTorch, in an environment that is not activated"
install /plain
package=$(echo /plain/lib/python3*/site-packages/tensord)
for file in "$package".libs/*; do
    name=${file##*/lib}
    name=${name%-*}
    [[ -s $package/licenses/${name%%[_0-9]*}.txt ]] || fail "$file has no licence"
done
as_user /plain/bin/python wheel_plain.py

echo "check: the programs on PATH, with an openssl.cnf for another OpenSSL"
cat >/usr/lib/ssl/openssl.cnf <<END
config_diagnostics = 1
openssl_conf = settings
[settings]
providers = providers
alg_section = algorithms
[providers]
fips = fips
[fips]
module = /usr/lib64/ossl-modules/fips.so
activate = 1
[algorithms]
default_properties = fips=yes
END
! openssl rand 1 &>/dev/null || fail "Debian's OpenSSL does not mind that file"
as_user PATH="/plain/bin:$PATH" tensord --version
workers=$(/plain/bin/tensorctl up 1 --dir cluster -- --python-path . --python-modules wheel_plain)
eval "$workers"
trap '/plain/bin/tensorctl down' EXIT
[[ $(/plain/bin/tensorctl call w0 environment) == *'/plain'* ]] || fail "the default interpreter"
[[ $(/plain/bin/tensorctl call w0 matmul '[[1.0,2.0]]' '[3.0,4.0]') == '[11.0]' ]] || fail "a call"
grep -E 'OpenBLAS [A-Z]' cluster/w0.log || fail "no OpenBLAS: $(cat cluster/w0.log)"
call='import tensord; tensord.init_rpc(); print(tensord.rpc_sync("w0", "add", args=([1], [2])))'
[[ $(/plain/bin/python -c "$call") == "[3]" ]] || fail "a call from Python"
/plain/bin/tensorctl down
trap - EXIT
unset TENSORD_CLUSTER
: >/usr/lib/ssl/openssl.cnf

echo "check: other places to install it"
install /plain --no-deps --ignore-installed --target '/tmp/a [b]'
ln -s '/tmp/a [b]/bin/tensorctl' link
./link --version
rm -r '/tmp/a [b]/tensord'
[[ $(./link 2>&1) == *'is not under /tmp/a [b]/' ]] || fail "a launcher without its package"

echo "check: the README's example, with PyTorch $(cd /torch/lib/*/site-packages && echo torch-*)"
install /torch
awk '/^```$/ && found { exit } found; /^```python$/ { found = 1 }' README.md >example.py
as_user /torch/bin/python example.py | tee losses
awk '$1 == "loss" { last = $2; if (!count++) first = $2 } END { exit !(count > 1 && last < first / 20) }' losses ||
    fail "the loss did not fall"
echo "check: the wheel passed"
