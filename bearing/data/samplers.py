"""Batch samplers for training and evaluation, which also shard the batches between processes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch.utils.data import DistributedSampler, SequentialSampler


class BatchRequest(NamedTuple):
    """The window indices of one batch, and the seed of its augmentation. A `padding` batch is not scored."""

    indices: np.ndarray
    seed: tuple[int, ...] = (0,)
    padding: bool = False


class _ShardedSampler(DistributedSampler, SequentialSampler):  # type: ignore[misc]
    """Lightning replaces a sampler under DDP and `overfit_batches`, unless it has these two base classes."""

    def __init__(self, count: int, *, batch_size: int, seed: int = 0, rank: int = 0, ranks: int = 1) -> None:
        batch_indices = range(math.ceil(count / batch_size))
        DistributedSampler.__init__(self, batch_indices, ranks, rank, shuffle=False, seed=seed)  # type: ignore[arg-type]
        self.count, self.batch_size = count, batch_size


class BalancedBatchSampler(_ShardedSampler):
    """Shuffled batches that draw equally often from each group, so that no class dominates.

    Parameters
    ----------
    groups : list of ndarray
        The window indices of each group.
    count : int
        Windows in an epoch, over all processes.
    repeat_epoch : bool
        Give the same batches in every epoch.
    **sharding
        `batch_size`, `seed`, and this process's `rank` among `ranks`.
    """

    def __init__(self, groups: list[np.ndarray], count: int, *, repeat_epoch: bool = False, **sharding: int) -> None:
        super().__init__(count, **sharding)
        self.groups, self.repeat_epoch = groups, repeat_epoch

    def __iter__(self) -> Iterator[BatchRequest]:  # type: ignore[override]
        epoch = 0 if self.repeat_epoch else self.epoch
        generator = np.random.default_rng([self.seed, epoch])
        shape = len(self), self.num_replicas, self.batch_size
        total_count = math.prod(shape)
        group_count = math.ceil(total_count / len(self.groups))
        indices = np.concatenate([np.resize(generator.permutation(group), group_count) for group in self.groups])
        for step, batches in enumerate(generator.permutation(indices)[:total_count].reshape(shape)):
            yield BatchRequest(batches[self.rank], (self.seed, epoch, step, self.rank))


class SequentialBatchSampler(_ShardedSampler):
    """One process's shard of the batches that a single process would get.

    All processes must take equally many steps, so some end with a padding batch.
    """

    def __iter__(self) -> Iterator[BatchRequest]:  # type: ignore[override]
        for batch_index in range(self.rank, self.total_size, self.num_replicas):
            start = batch_index * self.batch_size
            indices = np.arange(start, min(start + self.batch_size, self.count))
            yield (
                BatchRequest(indices, (self.seed, start)) if len(indices) else BatchRequest(np.arange(1), padding=True)
            )
