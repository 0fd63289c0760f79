#!/usr/bin/env bash
# Trains on Fashion-MNIST with one Lua script, on two workers. Try: fashion_mnist.sh epochs=10
set -euo pipefail
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
PATH=${TENSORD_BUILD:-$(dirname "$0")/../../build}/client:$PATH
unset TENSORD_CONTEXT

cluster=$(tensorctl up 2)
eval "$cluster"
trap 'tensorctl down' EXIT

tensorctl run w0 "$(dirname "$0")/fashion_mnist.lua" --timeout 0 \
    "@$data"/{train,t10k}-{images-idx3,labels-idx1}-ubyte.gz "$@"
