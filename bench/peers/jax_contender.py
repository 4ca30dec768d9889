"""JAX as a contender of the table that comparison.py prints. It answers as comparison.cpp does.

Each turn trains with `jit` of a step, and a small network also with `lax.scan` over the epoch. It answers for the faster.
"""

import functools
import json
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax_networks import NETWORKS, Arrays, Layers, in_jax_layout
from jax_real_networks import REAL_NETWORKS
from safetensors.numpy import load_file

CLOCK = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter
PROBE_STEPS = 20
HOPELESS = 2  # a way so many times as slow as the other in a probe is left out, as scan is with convolutions

State = list[Array]  # flat, since a call of a jitted function pays for each node of a tree
Data = tuple[Array, Array]
Way = Callable[[State, Array, int], State]
Loss = Callable[[Layers, Array, Array], Array]


class Training:
    def __init__(self, loss: Loss, first: Arrays, data: Data, batch_size: int, clip: float) -> None:
        self.loss, self.data, self.batch_size = loss, data, batch_size
        self.optimizer = optax.adamw(1e-3, weight_decay=1e-2)
        if clip:
            self.optimizer = optax.chain(optax.clip_by_global_norm(clip), self.optimizer)
        statistics = {name: value for name, value in first.items() if "running" in name or name == "pairs"}
        weights = {name: value for name, value in first.items() if name not in statistics}
        self.first, self.tree = jax.tree.flatten((weights, statistics, self.optimizer.init(weights), jnp.int32(0)))
        donating = functools.partial(jax.jit, donate_argnums=0)
        self.step_on = donating(self.step)
        self.next_step = donating(lambda state, data, batches: self.step(state, data, batches[state[-1]]))
        self.all_steps = donating(self.scanned_steps)
        self.plain_loss = jax.jit(lambda both, batch: loss(Layers(*both), *batch))

    def step(self, state: State, data: Data, rows: Array) -> State:
        weights, statistics, moments, count = self.tree.unflatten(state)
        batch = [part.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False) for part in data]

        def loss_and_statistics(weights: Arrays) -> tuple[Array, Arrays]:
            net = Layers(weights, dict(statistics), jax.random.fold_in(jax.random.key(0), count))
            return self.loss(net, *batch), net.statistics

        gradients, statistics = jax.grad(loss_and_statistics, has_aux=True)(weights)
        updates, moments = self.optimizer.update(gradients, moments, weights)
        return list(jax.tree.leaves((optax.apply_updates(weights, updates), statistics, moments, count + 1)))

    def scanned_steps(self, state: State, data: Data, batches: Array) -> Any:
        return jax.lax.scan(lambda state, rows: (self.step(state, data, rows), None), state, batches)[0]

    def by_jit(self, state: State, batches: Array, steps: int) -> State:
        for _ in range(steps):  # the step finds its rows by its count, so that nothing is sent to the device
            state = self.next_step(state, self.data, batches)
        return state

    def by_scan(self, state: State, batches: Array, steps: int) -> State:
        return list(self.all_steps(state, self.data, batches[:steps]))

    def fresh_state(self) -> State:
        return list(jax.block_until_ready([jax.device_put(np.array(leaf)) for leaf in self.first]))

    def probe(self, way: Way) -> float:
        """The seconds that a few steps take."""
        batches = jax.device_put(np.zeros((len(self.data[0]) // self.batch_size, self.batch_size), np.int32))
        state = self.fresh_state()
        before = CLOCK()
        jax.block_until_ready(way(state, batches, PROBE_STEPS))
        return CLOCK() - before

    def epoch(self, way: Way) -> tuple[float, State]:
        """The microseconds per step, and the state after them."""
        state, rows = self.fresh_state(), len(self.data[0])
        before = CLOCK()
        order = np.random.default_rng(0).permutation(rows).astype(np.int32)
        full, rest = np.split(order, [rows - rows % self.batch_size])
        state = way(state, jax.device_put(full.reshape(-1, self.batch_size)), rows // self.batch_size)
        if len(rest):
            state = self.step_on(state, self.data, rest)
        jax.block_until_ready(state)
        return (CLOCK() - before) * 1e6 / math.ceil(rows / self.batch_size), state

    def evaluate(self, state: State) -> float:
        size, both = self.batch_size, self.tree.unflatten(state)[:2]
        starts = range(0, size * min(max(math.ceil(len(self.data[0]) / size) // 25, 2), 32), size)
        losses = [self.plain_loss(both, [np.asarray(part)[i : i + size] for part in self.data]) for i in starts]
        return float(np.mean(losses))


def main(path: str, workload: str) -> None:
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # on one core there is nothing to overlap
    start = load_file(path)
    jax.config.update("jax_enable_x64", start["inputs"].dtype == np.float64)
    batch_size, clip = int(start.pop("batch_size")), float(start.pop("clip"))
    data = jnp.asarray(start.pop("inputs")), jnp.asarray(start.pop("labels"))
    first = {name: jnp.asarray(in_jax_layout(name, value)) for name, value in start.items() if value.ndim > 0}
    training = Training((NETWORKS | REAL_NETWORKS)[workload], first, data, batch_size, clip)

    ways: dict[str, Way] = {"jit": training.by_jit}
    if workload in NETWORKS:
        ways["scan"] = training.by_scan
        probes = {name: min(training.probe(way) for _ in range(4)) for name, way in ways.items()}
        ways = {name: way for name, way in ways.items() if probes[name] < HOPELESS * min(probes.values())}
    for way in ways.values():
        training.epoch(way)  # compiles
    print(json.dumps({"loss": training.evaluate(training.first)}), flush=True)
    for _ in sys.stdin:
        epochs = {name: training.epoch(way) for name, way in ways.items()}
        best = min(epochs, key=lambda name: epochs[name][0])
        microseconds, state = epochs[best]
        print(json.dumps({"microseconds": microseconds, "loss": training.evaluate(state), "way": best}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
