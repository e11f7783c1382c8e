"""Check `compute_rqa` against PyRQA, and compare their CPU times: `python -m benchmarks.rqa`.

It needs `pip install PyRQA` and an OpenCL driver for the CPU, such as Debian's `pocl-opencl-icd`.
"""

import time
from collections.abc import Callable

import numpy as np
from pyrqa.analysis_type import Classic
from pyrqa.computation import RQAComputation
from pyrqa.metric import EuclideanMetric
from pyrqa.neighbourhood import FixedRadius
from pyrqa.scalable_recurrence_analysis import Carryover
from pyrqa.settings import Settings
from pyrqa.time_series import TimeSeries
from scipy.signal import lfilter

from bearing.signal.rqa import compute_rqa
from benchmarks.timing import Result, print_table

POINT_COUNTS = (1000, 3000, 10_000, 30_000)
DIMENSION, LAG, THRESHOLD = 3, 5, 0.9
PYRQA_NAMES = (
    "recurrence_rate",
    "determinism",
    "laminarity",
    "average_diagonal_line",
    "longest_diagonal_line",
    "entropy_diagonal_lines",
    "trapping_time",
)
"""In the order of `RQAMeasures`."""
RELATIVE_TOLERANCE = 1e-4
"""PyRQA computes the measures in float32, and compares distances with `<`."""


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the minimum CPU time of a call, summed over all threads. Calls repeat for one CPU second."""
    durations: list[float] = []
    while sum(durations) < 1:
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def compare_with_pyrqa(point_count: int) -> Result:
    """Compare on a simulated resonance at unit variance. Neither side's time includes compiling its kernels."""
    noise = np.random.default_rng(0).standard_normal(point_count + (DIMENSION - 1) * LAG)
    signal = lfilter([1], [1, -1.96 * np.cos(2 * np.pi / 20), 0.98**2], noise)
    signal = (signal / signal.std()).astype(np.float32)
    settings = Settings(
        TimeSeries(signal, embedding_dimension=DIMENSION, time_delay=LAG),
        analysis_type=Classic,
        neighbourhood=FixedRadius(THRESHOLD),
        similarity_measure=EuclideanMetric,
        theiler_corrector=1,
    )
    computation = RQAComputation.create(settings, verbose=False)

    def run_pyrqa() -> None:
        # `run` would rebuild the OpenCL programs, and does no work until the queue of submatrices is refilled.
        computation.create_sub_matrices()
        Carryover.reset(computation)
        computation.run_device_selection()

    def run_bearing() -> np.ndarray:
        return np.ravel(compute_rqa(signal[None], dimension=DIMENSION, lag=LAG, threshold=THRESHOLD))

    measures, reference = run_bearing(), computation.run()
    np.testing.assert_allclose(measures, [getattr(reference, name) for name in PYRQA_NAMES], rtol=RELATIVE_TOLERANCE)
    size = f"{point_count} points, recurrence rate {measures[0]:.0%}"
    return Result("RQA", size, "PyRQA", measure_cpu_seconds(run_bearing), measure_cpu_seconds(run_pyrqa), target=2)


if __name__ == "__main__":
    print_table(map(compare_with_pyrqa, POINT_COUNTS))
