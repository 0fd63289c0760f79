#!/usr/bin/env bash
# Trains a 16-32-4 network with a replica on each worker, and prints each step's loss. The losses
# are the same for any number of workers that divides the batch of 120:
#
#     eval "$(tensorctl up 3)"
#     ./data_parallel.sh w0 w1 w2
#     ./data_parallel.sh w0
set -euo pipefail
workers=("$@")
first=${1:?usage: data_parallel.sh WORKER...}

parameters=()
for worker in "${workers[@]}"; do
    parameters+=("$worker":{weight1,bias1,weight2,bias2})
done

tensorctl batch >/dev/null <<END
x = remote $first randn [120,16] seed=1
teacher = remote $first randn [4,16] seed=2
y = remote $first linear %x %teacher
y = remote $first argmax %y 1
scatter %x ${workers[*]} --name x
scatter %y ${workers[*]} --name y

w = remote $first randn [32,16] seed=3
w = remote $first mul %w 0.2
broadcast %w ${workers[*]} --name weight1 --requires-grad
w = remote $first randn [4,32] seed=4
w = remote $first mul %w 0.2
broadcast %w ${workers[*]} --name weight2 --requires-grad
b = remote $first zeros [32]
broadcast %b ${workers[*]} --name bias1 --requires-grad
b = remote $first zeros [4]
broadcast %b ${workers[*]} --name bias2 --requires-grad
END

for ((step = 0; step < 20; step++)); do
    echo "context new $first"
    losses=()
    for rank in "${!workers[@]}"; do
        w=${workers[rank]}
        losses+=("%loss$rank")
        cat <<END
h = remote $w linear $w:x $w:weight1 $w:bias1
h = remote $w relu %h
z = remote $w linear %h $w:weight2 $w:bias2
loss$rank = remote $w cross_entropy %z $w:y
END
    done
    printf 'backward %s\n' "${losses[@]}"
    cat <<END
step sgd ${parameters[*]} lr=0.3 momentum=0.5 --average
loss = reduce ${losses[*]} --op avg --no-grad
fetch %loss
context close
END
done | tensorctl batch
