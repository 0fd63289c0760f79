#!/usr/bin/env bash
# Fine-tunes the published ResNet-50 on Fashion-MNIST across two workers.
#
#     python export_resnet.py FOLDER    # once, on any machine with PyTorch and transformers
#     resnet.sh FOLDER
set -euo pipefail
folder=${1:?give the folder that export_resnet.py wrote}
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
steps=${STEPS:-100} rate=${LR:-0.001} batch=32 tested=512
PATH=${TENSORD_BUILD:-$(dirname "$0")/../../build}/client:$PATH
unset TENSORD_CONTEXT

cluster=$(tensorctl up 2)
eval "$cluster"
trap 'tensorctl down' EXIT

tensorctl deploy "$folder/eval.pt2" w0 w1 --train "$folder/train.pt2" --name net
for set in train t10k; do
    tensorctl put w0 "$data/$set-images-idx3-ubyte.gz" --name "$set.images"
    tensorctl put w0 "$data/$set-labels-idx1-ubyte.gz" --dtype int64 --name "$set.labels"
done >/dev/null

parameters=$(tensorctl call w0 net.parameters)
tensorctl call w0 net.train
for ((step = 0; step < steps; step++)); do
    first=$((step * batch % 60000))
    echo "context new w0
        x = remote w0 narrow w0:train.images 0 $first $batch
        y = remote w0 narrow w0:train.labels 0 $first $batch
        logits = remote w0 net %x
        loss = remote w0 cross_entropy %logits %y
        backward %loss
        step adamw $parameters lr=$rate
        fetch %loss
        context close"
done | tensorctl batch | LC_ALL=C awk '{ printf "step %d: loss %.4f\n", NR, $1; fflush() }'

tensorctl call w0 net.eval
accuracy=$(
    tensorctl batch <<END
x = remote w0 narrow w0:t10k.images 0 0 $tested
y = remote w0 narrow w0:t10k.labels 0 0 $tested
logits = remote w0 net %x
guesses = remote w0 argmax %logits 1
right = remote w0 eq %guesses %y
call w0 mean %right dtype=float32
END
)
echo "accuracy on $tested test images: $accuracy"
tensorctl save "$folder/tuned.safetensors" 'w0:net.*' 'w1:net.*' --strip-prefix net.
