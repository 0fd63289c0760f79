"""A small ResNet as a pipeline over two workers, which compute on different micro-batches at once.

As in any pipeline, batch norm takes its statistics from each micro-batch, and deploy() warns of it.
"""

import tensord
import tensord.torch
import torch
from torch import Tensor, nn

CLASSES, CHANNELS, SIDE, BATCH = 4, 8, 12, 32


def convolution(inputs: int) -> nn.Module:
    layer = nn.Conv2d(inputs, CHANNELS, 3, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(CHANNELS))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch = nn.Sequential(convolution(CHANNELS), nn.ReLU(), convolution(CHANNELS))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.branch(x))


def resnet() -> nn.Module:
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS, CLASSES))
    return nn.Sequential(convolution(3), nn.ReLU(), Block(), Block(), head)


def batch(step: int) -> tuple[Tensor, Tensor]:
    """Noisy images of stripes, whose spacing is their class."""
    generator = torch.Generator().manual_seed(step)
    labels = torch.randint(CLASSES, (BATCH,), generator=generator)
    stripes = torch.cos(0.7 * labels.view(-1, 1, 1, 1) * torch.arange(SIDE))
    return stripes + torch.randn(BATCH, 3, SIDE, SIDE, generator=generator), labels


def main(steps: int = 50) -> tuple[list[float], dict[str, Tensor]]:
    torch.manual_seed(0)
    model = resnet()
    with tensord.local_cluster(2):
        model = tensord.torch.deploy(model, (batch(0)[0],), micro_batches=4)
        optimizer = tensord.torch.optimizer(torch.optim.SGD, model.parameters(), lr=0.2)
        losses = []
        for images, labels in map(batch, range(steps)):
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses, model.state_dict()


if __name__ == "__main__":
    losses, _ = main()
    print(f"loss {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")
