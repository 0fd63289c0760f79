#!/usr/bin/env bash
# Trains a 784-256-10 network on Fashion-MNIST across two workers. w0 has the images and the first
# layer, and w1 has the labels and the second.
set -euo pipefail
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
images=${IMAGES:-60000}
device=${DEVICE:-cpu}
PATH=${TENSORD_BUILD:-$(dirname "$0")/../../build}/client:$PATH
unset TENSORD_CONTEXT

cluster=$(tensorctl up 2)
eval "$cluster"
trap 'tensorctl down' EXIT

upload() { # SET FILE-PREFIX
    tensorctl batch >/dev/null <<END
x = put w0 "$data/$2-images-idx3-ubyte.gz" --device $device
x = remote w0 flatten %x 1
remote w0 div %x 255 --name $1_images
put w1 "$data/$2-labels-idx1-ubyte.gz" --dtype int64 --device $device --name $1_labels
END
}

layer() { # WORKER NUMBER INPUTS OUTPUTS
    tensorctl batch >/dev/null <<END
w = remote $1 randn [$4,$3] seed=$2 --device $device
remote $1 mul %w 0.05 --name weight$2 --requires-grad
remote $1 zeros [$4] --device $device --name bias$2 --requires-grad
END
}

epoch() { # LEARNING-RATE: writes the commands of one pass over the data
    for ((i = 0; i < images; i += 100)); do
        echo "context new w0
            x = remote w0 narrow w0:train_images 0 $i 100
            h = remote w0 linear %x w0:weight1 w0:bias1
            h = remote w0 relu %h
            y = remote w1 narrow w1:train_labels 0 $i 100
            z = remote w1 linear %h w1:weight2 w1:bias2
            loss = remote w1 cross_entropy %z %y
            backward %loss
            step adam w0:weight1 w0:bias1 w1:weight2 w1:bias2 lr=$1
            fetch %loss
            context close"
    done
}

echo "uploading the data"
upload train train
upload test t10k
layer w0 1 784 256
layer w1 2 256 10

rates=(0.002 0.001 0.0002)
for n in 1 2 3; do
    epoch "${rates[n - 1]}" | tensorctl batch | xargs -n 100 | while read -r losses; do
        loss=$(tensorctl call w0 mean "[${losses// /,}]")
        LC_ALL=C printf 'epoch %d of 3: loss %.3f\n' "$n" "$loss"
    done
done

accuracy=$(tensorctl batch <<END
h = remote w0 linear w0:test_images w0:weight1 w0:bias1
h = remote w0 relu %h
z = remote w1 linear %h w1:weight2 w1:bias2
guess = remote w1 argmax %z 1
right = remote w1 eq %guess w1:test_labels
share = remote w1 mean %right dtype=float32
call w1 mul %share 100
END
)
LC_ALL=C printf 'test accuracy %.1f%%\n' "$accuracy"
