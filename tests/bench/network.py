"""The 784-256-10 network, with a layer on each of two workers, as tensorctl batches."""

SETUP = """
remote w0 rand [64,784] seed=1 --name images
remote w1 randint 0 10 [64] seed=2 --name labels
w = remote w0 randn [256,784] seed=3
remote w0 mul %w 0.05 --name weight1 --requires-grad
remote w0 zeros [256] --name bias1 --requires-grad
w = remote w1 randn [10,256] seed=4
remote w1 mul %w 0.05 --name weight2 --requires-grad
remote w1 zeros [10] --name bias2 --requires-grad
"""

# The rate is so small that every run does the same arithmetic, and none meets denormals.
STEP = """
context new w0
h = remote w0 linear w0:images w0:weight1 w0:bias1
h = remote w0 relu %h
z = remote w1 linear %h w1:weight2 w1:bias2
loss = remote w1 cross_entropy %z w1:labels
backward %loss
step adam w0:weight1 w0:bias1 w1:weight2 w1:bias2 lr=0.000001
fetch %loss
context close
"""
