#!/usr/bin/env bash
# Fine-tunes the published DistilBERT to tell classes of text apart, in a pipeline of two workers.
# The model is Hugging Face's own class: it takes keywords, and returns a map with its loss.
#
#     python export_bert.py FOLDER praise.txt complaints.txt    # once, with PyTorch and transformers
#     bert.sh FOLDER
set -euo pipefail
folder=${1:?give the folder that export_bert.py wrote}
steps=${STEPS:-30} rate=${LR:-0.00005} batch=16
PATH=${TENSORD_BUILD:-$(dirname "$0")/../../build}/client:$PATH
unset TENSORD_CONTEXT

cluster=$(tensorctl up 2)
eval "$cluster"
trap 'tensorctl down' EXIT

tensorctl deploy "$folder/eval.pt2" w0 w1 --train "$folder/train.pt2" --name net --micro-batches 4
tensorctl load w0 "$folder/data.npz" >/dev/null
rows=$(tensorctl batch <<<$'all = remote w0 ones_like w0:labels\ncall w0 sum %all')

parameters=$(tensorctl call w0 net.parameters)
tensorctl call w0 net.train
for ((step = 0; step < steps; step++)); do
    echo "context new w0
        rows = remote w0 randint $rows [$batch] seed=$step
        ids = remote w0 index_select w0:input_ids 0 %rows
        mask = remote w0 index_select w0:attention_mask 0 %rows
        y = remote w0 index_select w0:labels 0 %rows
        outputs = remote w0 net input_ids=%ids attention_mask=%mask labels=%y
        loss = remote w0 getitem %outputs loss
        backward %loss
        step adamw $parameters lr=$rate
        fetch %loss
        context close"
done | tensorctl batch | LC_ALL=C awk '{ printf "step %d: loss %.4f\n", NR, $1; fflush() }'

tensorctl save "$folder/tuned.safetensors" 'w0:net.*' 'w1:net.*' --strip-prefix net.
