"""One rank of PyTorch's DDP on the work of bench/ddp.cpp, which starts it. Prints samples per second, and peak MiB."""

import os
import resource
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer


def main(strategy: str, batch_size: int, warm_up: int, steps: int, *widths: int) -> None:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = Path(os.environ["FULMEN_LAUNCH_FOLDER"], "store")
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=ranks)

    torch.manual_seed(0)
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True)
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    if strategy == "sharded":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=1e-3, fused=True)
    rows = (warm_up + steps) * batch_size * ranks
    inputs, labels = torch.randn(rows, widths[0]), torch.randint(widths[-1], (rows,))

    start = 0.0
    for step, index in enumerate(torch.randperm(rows)[rank::ranks].reshape(-1, batch_size).contiguous()):
        if step == warm_up:
            start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(inputs.index_select(0, index)), labels.index_select(0, index))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    speed = steps * batch_size * ranks / (time.perf_counter() - start)
    peak = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    print(speed, peak.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
