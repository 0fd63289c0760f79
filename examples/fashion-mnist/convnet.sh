#!/usr/bin/env bash
# Trains a convolutional network on Fashion-MNIST across two workers. w0 has the images and two
# convolutions, and w1 has the labels and two dense layers.
set -euo pipefail
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
images=${IMAGES:-60000}
test_images=${TEST_IMAGES:-10000}
rates=(0.003 0.002 0.0003) # one for each epoch
PATH=${TENSORD_BUILD:-$(dirname "$0")/../../build}/client:$PATH
unset TENSORD_CONTEXT

cluster=$(tensorctl up 2)
eval "$cluster"
trap 'tensorctl down' EXIT

# Each of these functions writes commands for `tensorctl batch`.

upload() { # SET
    echo "x = put w0 \"$data/$1-images-idx3-ubyte.gz\"
        x = remote w0 unsqueeze %x 1
        x = remote w0 div %x 255 --name $1.images
        y = put w1 \"$data/$1-labels-idx1-ubyte.gz\" --dtype int64 --name $1.labels"
}

layer() { # WORKER NUMBER OUTPUTS INPUT-SHAPE DEVIATION
    echo "w = remote $1 randn [$3,$4] seed=$2
        w = remote $1 mul %w $5 --name weight$2 --requires-grad
        b = remote $1 zeros [$3] --name bias$2 --requires-grad"
}

network() { # SET FIRST: binds z to the logits of 100 images, and y to their labels
    echo "context new w0
        h = remote w0 narrow w0:$1.images 0 $2 100"
    for n in 1 2; do
        echo "h = remote w0 conv2d %h w0:weight$n w0:bias$n padding=1
            h = remote w0 max_pool2d %h 2
            h = remote w0 relu %h"
    done
    echo "h = remote w0 flatten %h 1
        h = remote w1 linear %h w1:weight3 w1:bias3
        h = remote w1 relu %h
        z = remote w1 linear %h w1:weight4 w1:bias4
        y = remote w1 narrow w1:$1.labels 0 $2 100"
}

train() { # LEARNING-RATE
    for ((i = 0; i < images; i += 100)); do
        network train $i
        echo "loss = remote w1 cross_entropy %z %y
            backward %loss
            step adam" w0:{weight,bias}{1,2} w1:{weight,bias}{3,4} "lr=$1
            fetch %loss
            context close"
    done
}

score() { # the batch prints how many of each 100 test images it gets right
    for ((i = 0; i < test_images; i += 100)); do
        network t10k $i
        echo "guess = remote w1 argmax %z 1
            right = remote w1 eq %guess %y
            call w1 sum %right
            context close"
    done
}

mean() { # LINES
    tensorctl call w0 mean "[${1//$'\n'/,}]" --dtype float64
}

echo "uploading the data"
{
    upload train
    upload t10k
    layer w0 1 16 1,3,3 0.4
    layer w0 2 32 16,3,3 0.1
    layer w1 3 128 1568 0.02
    layer w1 4 10 128 0.1
} | tensorctl batch

for epoch in "${!rates[@]}"; do
    losses=$(train "${rates[epoch]}" | tensorctl batch)
    LC_ALL=C printf 'epoch %d of %d: loss %.3f\n' $((epoch + 1)) ${#rates[@]} "$(mean "$losses")"
done

scores=$(score | tensorctl batch)
LC_ALL=C printf 'test accuracy %.1f%%\n' "$(mean "$scores")"
