"""A parameter server on w0 that takes one step for each round of its trainers' gradients.

Each trainer is a process with data of its own. The worker imports this file for the server's class.
"""

from concurrent.futures import ProcessPoolExecutor

import tensord
import tensord.torch
import torch
from torch import Tensor, nn

TRAINERS, FEATURES, BATCH = 3, 8, 16

Weights = dict[str, Tensor]


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1))


def batch(step: int, rank: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(step * TRAINERS + rank)
    x = torch.randn(BATCH, FEATURES, generator=generator)
    return x, x.sin().sum(1, keepdim=True)


@tensord.module(torch=True)
class Server:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = network()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.02, momentum=0.9)
        self.received: list[list[Tensor]] = []
        self.stepped: tensord.Future[None] = tensord.Future()

    @tensord.function
    def weights(self) -> Weights:
        return dict(self.model.state_dict())

    @tensord.function
    async def update(self, gradients: list[Tensor]) -> Weights:
        """Returns the new weights once every trainer has called. Only one call runs at a time."""
        stepped = self.stepped
        self.received.append(gradients)
        if len(self.received) == TRAINERS:
            for parameter, *parts in zip(self.model.parameters(), *self.received, strict=True):
                parameter.grad = torch.stack(parts).mean(0)
            self.optimizer.step()
            self.received, self.stepped = [], tensord.Future()
            stepped.set_result(None)
        await stepped
        return self.weights()


def train(rank: int, steps: int, cluster: str) -> list[float]:
    tensord.init_rpc(cluster)
    server = tensord.torch.RemoteModule.attach("w0", "server")
    model, losses = network(), []
    model.load_state_dict(server.weights())
    for step in range(steps):
        x, y = batch(step, rank)
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        model.load_state_dict(server.update([p.grad for p in model.parameters()]))
        model.zero_grad()
        losses.append(loss.item())
    tensord.shutdown()
    return losses


def main(steps: int = 100) -> tuple[list[list[float]], Weights]:
    with tensord.local_cluster(1, host=__file__) as client, ProcessPoolExecutor(TRAINERS) as pool:
        server = tensord.torch.RemoteModule("w0", Server, name="server")
        trainers = [pool.submit(train, rank, steps, client.cluster) for rank in range(TRAINERS)]
        return [trainer.result() for trainer in trainers], server.weights()


if __name__ == "__main__":
    for rank, losses in enumerate(main()[0]):
        print(f"trainer {rank}: loss {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")
