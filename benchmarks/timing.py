"""Time an implementation against a reference, and print the results as a Markdown table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Result:
    step: str
    size: str
    peer: str
    our_seconds: float
    peer_seconds: float
    target: float
    """The target speed-up over the peer."""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds

    @property
    def meets_target(self) -> bool:
        return self.ratio >= self.target


def best_time(function: Callable[[], object], *, repeats: int = 1000, budget: float = 0.5) -> float:
    """Return the shortest of up to `repeats` calls, in seconds. No call starts after `budget` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) <= budget:
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def compare(
    step: str,
    size: str,
    peer: str,
    *,
    ours: Callable[[], Any],
    theirs: Callable[[], Any],
    target: float,
    agree: Callable[[Any, Any], bool] = np.array_equal,
) -> Result:
    """Verify that both implementations give the same result, which also warms them up, and then time them."""
    if not agree(ours(), theirs()):
        raise AssertionError(f"{step} ({size}): the result differs from that of {peer}.")
    return Result(step, size, peer, best_time(ours), best_time(theirs), target)


def print_table(results: Iterable[Result]) -> list[Result]:
    """Print each result as it arrives, and return them all."""
    print("| step | size | beside | ours | theirs | ratio | target |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: |")
    printed = []
    for result in results:
        times = f"{format_seconds(result.our_seconds)} | {format_seconds(result.peer_seconds)}"
        speed_up = f"{result.ratio:.1f}× | {result.target:g}×{'' if result.meets_target else ' (missed)'}"
        print(f"| {result.step} | {result.size} | {result.peer} | {times} | {speed_up} |", flush=True)
        printed.append(result)
    return printed


def format_seconds(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
