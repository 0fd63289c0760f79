"""Data-parallel trainers that share one embedding table on w0.

Each trainer is a process with a replica of the dense layers, which PyTorch's own
DistributedDataParallel keeps equal. The table is stored once, and every trainer steps it.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import tensord
import tensord.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

TRAINERS, ROWS, WIDTH, BATCH, RATE = 2, 40, 16, 32, 0.5

Weights = dict[str, Tensor]


def dense_layers() -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, 2))


def batch(step: int, rank: int) -> tuple[Tensor, Tensor]:
    """Bags of three rows, and whether most of a bag's rows are odd."""
    generator = torch.Generator().manual_seed(step * TRAINERS + rank)
    bags = torch.randint(ROWS, (BATCH, 3), generator=generator)
    return bags, (bags % 2).sum(1) // 2


def train(rank: int, steps: int, cluster: str, folder: str) -> tuple[list[float], Weights]:
    store, timeout = f"file://{folder}/store", timedelta(minutes=2)
    dist.init_process_group("gloo", store, timeout, world_size=TRAINERS, rank=rank)
    tensord.init_rpc(cluster)
    torch.manual_seed(1)
    table = tensord.torch.RemoteModule.attach("w0", "table")
    dense = DistributedDataParallel(dense_layers())
    # The dense layers' gradients are averaged, but the trainers' steps of the table add up.
    groups = [{"params": dense.parameters()}, {"params": table.parameters(), "lr": RATE / TRAINERS}]
    optimizer = tensord.torch.optimizer(torch.optim.SGD, groups, lr=RATE)
    losses = []
    for step in range(steps):
        bags, labels = batch(step, rank)
        loss = nn.functional.cross_entropy(dense(table(bags)), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.barrier()  # without it, the next lookup may miss another trainer's step
        losses.append(loss.item())
    weights = nn.Sequential(table, dense.module).state_dict()
    tensord.shutdown()
    dist.destroy_process_group()
    return losses, weights


def main(steps: int = 200) -> list[tuple[list[float], Weights]]:
    torch.manual_seed(0)
    table = nn.EmbeddingBag(ROWS, WIDTH)
    with tensord.local_cluster(1) as client:
        tensord.torch.deploy(table, (batch(0, 0)[0],), name="table")
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(TRAINERS) as pool:
            shared = (steps, client.cluster, folder)
            trainers = [pool.submit(train, rank, *shared) for rank in range(TRAINERS)]
            return [trainer.result() for trainer in trainers]


if __name__ == "__main__":
    for rank, (losses, _) in enumerate(main()):
        print(f"trainer {rank}: loss {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")
