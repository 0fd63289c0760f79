"""An ordinary PyTorch training loop, with parts of the model on workers.

    with tensord.local_cluster(2):
        model.body = tensord.torch.deploy(model.body, (example,))
        optimizer = tensord.torch.optimizer(torch.optim.AdamW, model.parameters(), lr=1e-3)
        for x, y in loader:
            criterion(model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()

Unlike the rest of the package, this needs PyTorch.
"""

from ._autograd import call, call_async
from ._deploy import deploy
from ._module import DeployedModule
from ._optimizer import Optimizer, clip_grad_norm_, optimizer
from ._remote import RemoteModule
from ._tensor import RemoteTensor

__all__ = [
    "DeployedModule",
    "Optimizer",
    "RemoteModule",
    "RemoteTensor",
    "call",
    "call_async",
    "clip_grad_norm_",
    "deploy",
    "optimizer",
]
