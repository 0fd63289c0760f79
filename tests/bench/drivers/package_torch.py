"""The driver for tensord.torch: an ordinary training loop, with the network on two workers."""

import tensord
import tensord.torch
import torch
from loop import drive, repeating
from torch import nn


def main() -> None:
    torch.set_num_threads(1)
    tensord.init_rpc()
    images, labels = torch.rand(64, 784), torch.randint(10, (64,))
    network = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    network = tensord.torch.deploy(network, (images,), split_at=["2"])
    optimizer = tensord.torch.optimizer(torch.optim.Adam, network.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()

    drive({"train": repeating(step)})
    tensord.shutdown()


if __name__ == "__main__":
    main()
