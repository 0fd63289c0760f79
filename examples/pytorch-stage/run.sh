#!/usr/bin/env bash
# A PyTorch module as the middle stage between two plain workers. Build first, and set PYTHON to an
# interpreter that has PyTorch if python3 does not.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
python=${PYTHON:-python3}
export PATH=$PATH:$root/build/client PYTHONPATH=$root/client/python

# Local workers all get the same flags. On separate machines only w1 would need them, or Python.
workers=$(tensorctl up 3 --timeout 120 -- --python "$python" --python-path "$here" --python-modules stage)
eval "$workers"
trap 'tensorctl down' EXIT
"$python" "$here/train.py"
