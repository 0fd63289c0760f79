#!/usr/bin/env bash
# A PyTorch module on a worker, as the middle stage of a network. Build first, and set PYTHON to an
# interpreter that has PyTorch if python3 does not.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
python=${PYTHON:-python3}
export PATH=$PATH:$root/build/client PYTHONPATH=$root/client/python

workers=$(tensorctl up 1 --timeout 120 -- --python "$python" --python-path "$here" --python-modules stage)
eval "$workers"
trap 'tensorctl down' EXIT
"$python" "$here/train.py"
