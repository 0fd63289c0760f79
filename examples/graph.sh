#!/usr/bin/env bash
# Prints the autograd graph of two layers on two workers, for Graphviz:
#     eval "$(tensorctl up 2)"; examples/graph.sh | dot -Tsvg > graph.svg
set -euo pipefail

tensorctl batch <<'END'
weight1 = remote w0 randn [128,784] --name weight1 --requires-grad
weight2 = remote w1 randn [10,128] --name weight2 --requires-grad
clipping = hook add %weight1 clamp min=-1 max=1
context new w0
images = remote w0 rand [64,784]
labels = remote w0 zeros [64] dtype=int64
hidden = remote w0 linear %images %weight1
hidden = remote w0 relu %hidden
scores = remote w1 linear %hidden %weight2
node set %scores layer=output
loss = remote w0 cross_entropy %scores %labels
graph %loss --dot
context close
drop w0:weight1 w1:weight2
END
