"""Trains a network across three workers, and checks each step against PyTorch in this process.

w0 and w2 run built-in ops, and w1 runs the module in stage.py. run.sh starts them.
"""

import tensord
import torch
from stage import Stage
from tensord import remote
from torch.nn.functional import cross_entropy, linear

torch.manual_seed(0)
inputs, labels = torch.randn(32, 8), torch.randint(4, (32,))
first = torch.randn(16, 8, requires_grad=True)
last = torch.randn(4, 16, requires_grad=True)
middle = Stage(16)

tensord.init_rpc()
tensord.rpc_sync("w1", "Stage", args=("middle", 16))
middle.load_state_dict(
    {
        name: torch.from_numpy(tensord.get_rref(f"w1:middle.{name}").to_here())
        for name in middle.state_dict()
    }
)
here = [first, *middle.parameters(), last]
there = [
    tensord.put("w0", first.detach(), requires_grad=True),
    *tensord.rpc_sync("w1", "middle.parameters"),
    tensord.put("w2", last.detach(), requires_grad=True),
]
local_optimizer = torch.optim.SGD(here, lr=0.1, momentum=0.9)
optimizer = tensord.DistributedOptimizer("sgd", there, lr=0.1, momentum=0.9)

for step in range(3):
    local_optimizer.zero_grad()
    cross_entropy(linear(middle(linear(inputs, first)), last), labels).backward()
    local_optimizer.step()

    with tensord.context() as context:
        hidden = remote("w0", "linear", args=(inputs, there[0]))
        hidden = remote("w1", "middle", args=(hidden,))
        logits = remote("w2", "linear", args=(hidden, there[-1]))
        loss = remote("w2", "cross_entropy", args=(logits, labels))
        tensord.backward(context, [loss])
        gradients = tensord.get_gradients(context)
        for parameter, reference in zip(here, there, strict=True):
            torch.testing.assert_close(torch.from_numpy(gradients[reference]), parameter.grad)
        optimizer.step(context)
        print(f"step {step}: loss {loss.to_here():.4f}, {len(here)} gradients equal to PyTorch's")

tensord.rpc_sync("w1", "middle.remove")
tensord.shutdown()
