"""Trains a network whose middle runs on a worker, and checks each step against PyTorch alone.

w0 hosts the module in stage.py, and the other layers are local. run.sh starts the worker.
"""

import copy

import tensord
import tensord.torch
import torch
from stage import Stage
from torch import nn

torch.manual_seed(0)
inputs, labels = torch.randn(32, 8), torch.randint(4, (32,))
local = nn.Sequential(nn.Linear(8, 16), Stage(16), nn.Linear(16, 4))

tensord.init_rpc()
split = copy.deepcopy(local)
split[1] = tensord.torch.RemoteModule("w0", Stage, (16,))
split.load_state_dict(local.state_dict())
optimizers = {
    local: torch.optim.SGD(local.parameters(), lr=0.1, momentum=0.9),
    split: tensord.torch.optimizer(torch.optim.SGD, split.parameters(), lr=0.1, momentum=0.9),
}

for step in range(3):
    for model, optimizer in optimizers.items():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    for here, there in zip(local.parameters(), split.parameters(), strict=True):
        torch.testing.assert_close(copy.deepcopy(there.grad), here.grad)
    print(f"step {step}: loss {loss:.4f}, gradients equal to PyTorch's")

tensord.shutdown()
