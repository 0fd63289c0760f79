"""Split learning: the middle of a network is on w0, and the records and their labels stay here.

The first and the last layers are local. So the worker gets only the first layer's activations, and
the gradient of its own result. Those can still reveal much about the data.
"""

import tensord
import tensord.torch
import torch
from torch import Tensor, nn

FEATURES, CUT, CLASSES, BATCH = 24, 16, 3, 64


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(FEATURES, CUT), nn.Tanh())
        self.middle = nn.Sequential(nn.Linear(CUT, 128), nn.GELU(), nn.Linear(128, CUT))
        self.last = nn.Linear(CUT, CLASSES)

    def forward(self, records: Tensor) -> Tensor:
        return self.last(self.middle(self.first(records)))


def batch(step: int) -> tuple[Tensor, Tensor]:
    """Records, and which third of each has the greatest sum."""
    records = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(step))
    return records, records.view(BATCH, CLASSES, -1).sum(2).argmax(1)


def main(steps: int = 100) -> tuple[list[float], dict[str, Tensor]]:
    torch.manual_seed(0)
    model = Network()
    with tensord.local_cluster(1):
        model.middle = tensord.torch.deploy(model.middle, (torch.zeros(1, CUT),))
        optimizer = tensord.torch.optimizer(torch.optim.AdamW, model.parameters(), lr=0.005)
        losses = []
        for records, labels in map(batch, range(steps)):
            loss = nn.functional.cross_entropy(model(records), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses, model.state_dict()


if __name__ == "__main__":
    losses, _ = main()
    print(f"loss {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")
