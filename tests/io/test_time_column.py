"""Sample rates and dropped rows, from time columns, counters and metadata fields."""

import numpy as np
import pytest

from bearing.io import read_recording
from bearing.utils.errors import InputError

RATE = 500
X = np.random.default_rng(0).normal(size=1300).round(4)
INDICES = np.arange(len(X))
MILLISECONDS = 600 + 2 * INDICES
SECONDS, FRACTION = np.divmod(MILLISECONDS, 1000)
CLOCK = [f"10:20:{30 + second}" for second in SECONDS]


@pytest.fixture
def read_table(tmp_path):
    def read_table(header, *columns, **options):
        rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
        (tmp_path / "run.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return read_recording(tmp_path / "run.csv", **options)

    return read_table


def create_arrival_times(burst_lengths):
    """Timestamp every burst's rows, 20 µs apart, when its last row has been sampled."""
    ends = np.repeat(np.cumsum(burst_lengths), burst_lengths)[: len(X)]
    return (ends / RATE - (ends - INDICES) * 2e-5).round(6)


TIME_COLUMNS = {
    "clock and milliseconds": ("Time,Milliseconds", CLOCK, FRACTION),
    "date, clock and ms": ("date,time,ms", ["2024-03-04"] * len(X), CLOCK, FRACTION),
    "clock and a fraction without a unit": ("time,frac", CLOCK, FRACTION * 1000),
    "clock and a decimal fraction": ("time,frac", CLOCK, FRACTION / 1000),
    "clock and elapsed milliseconds": ("time,millis", CLOCK, 2 * INDICES),
    "clock and a counter that restarts every second": ("time,n", CLOCK, FRACTION // 2),
    "seconds and nanoseconds": ("sec,nanosec", SECONDS + 1_710_000_000, FRACTION * 10**6),
    "nanoseconds first": ("stamp.nsecs,stamp.secs", FRACTION * 10**6, SECONDS + 1_710_000_000),
    "timeval": ("tv_sec,tv_usec", SECONDS + 40, FRACTION * 1000),
    "hours to milliseconds": ("h,m,s,ms", [10] * len(X), [20] * len(X), SECONDS, FRACTION),
    "32-bit timer": ("micros", (2000 * INDICES - 700_123) % 2**32),
    "signed 32-bit timer": ("time (us)", (2000 * INDICES - 700_123) % 2**32 - 2**31),
    "24-bit timer": ("t_us", (2000 * INDICES - 700_123) % 2**24),
    "16-bit timer": ("millis", (2 * INDICES - 700) % 2**16),
    "16-bit timer that wraps often": ("micros", 2000 * INDICES % 2**16),
    "numbered time column": ("Time 10 (s)", INDICES / RATE),
    "unit after a slash": ("t/ms", 2 * INDICES),
    "bursts": ("time (s),sample", create_arrival_times([32] * 41), INDICES),
    "one stall": ("time (s),seq", create_arrival_times([1] * 500 + [100] + [1] * 700), INDICES % 256),
}


@pytest.mark.parametrize("case", TIME_COLUMNS)
def test_time_columns_give_rate(read_table, case):
    header, *columns = TIME_COLUMNS[case]
    recording = read_table(f"{header},accel", *columns, X)
    np.testing.assert_array_equal(recording.samples, X)
    assert recording.sample_rate == pytest.approx(RATE, rel=1e-4)


def test_irregular_bursts_agree_with_declared_rate(read_table):
    times = create_arrival_times(np.random.default_rng(0).integers(10, 120, 50))
    assert read_table("fs=500\ntime (s),counter,accel", times, INDICES, X).sample_rate == RATE


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("time (s),sample,x", INDICES / RATE + 0.5 * (INDICES >= 600)),
        ("time (s),sample,x", INDICES / RATE + 30 * (INDICES // 300)),
        ("fs=500\ntime (s),sample,x", INDICES / RATE + 0.9 * (INDICES // 50)),
        ("time (s),,x", create_arrival_times([64] * 21)),
    ],
    ids=["pause", "long pauses", "intermittent sampling", "unnamed row numbers"],
)
def test_counter_does_not_hide_pause_in_sampling(read_table, header, times):
    with pytest.raises(InputError, match="gap of"):
        read_table(header, times, INDICES, X)


@pytest.mark.parametrize("ratio", [0.5, 0.8, 1.25, 1.5, 2])
def test_time_column_that_changes_rate_is_rejected(read_table, ratio):
    with pytest.raises(InputError, match=r"changes its rate near sample 6[45]\d.*skip_footer="):
        read_table("time (ms),x", np.cumsum(np.where(INDICES < 650, 1, ratio)), X)


COUNTERS = {"from 0": INDICES, "wrapping": INDICES % 256, "descending": -INDICES, "in steps": 7 + 4 * INDICES}


@pytest.mark.parametrize("name", ["sample_index", "k", ""])
@pytest.mark.parametrize("case", COUNTERS)
def test_counter_gap_is_interpolated_or_rejected(read_table, case, name):
    def read_without(rows, **options):
        return read_table(f"{name},x", np.delete(COUNTERS[case], rows), np.delete(X, rows), sample_rate=RATE, **options)

    np.testing.assert_array_equal(read_without([]).samples, X)
    samples = read_without(range(253, 259)).samples
    np.testing.assert_allclose(samples, [*X[:252], *np.linspace(X[252], X[259], 8), *X[260:]], atol=1e-12)
    with pytest.raises(InputError, match=r"counter .* jumps .* at sample 301.*time_column=none"):
        read_without(range(300, 350))
    assert len(read_without(range(300, 350), time_column="none").samples) == len(X) - 50


def test_counter_and_time_column_report_a_gap_once(read_table):
    rows = np.delete(INDICES, [100, 101])
    for times in (rows / RATE, INDICES[:-2] / RATE):
        assert len(read_table("time (s),sample,x", times, rows, X[rows]).samples) == len(X)


def test_counter_that_skips_many_rows_is_rejected(read_table):
    rows = INDICES[INDICES % 10 != 5]
    with pytest.raises(InputError, match="130 of 1,300 samples are missing"):
        read_table("sample,x", rows, X[rows], sample_rate=RATE)


@pytest.mark.parametrize("column", [INDICES // 32, (INDICES * 1.25).astype(int)], ids=["packet", "rounded time"])
def test_integer_column_with_other_steps_is_not_a_row_counter(read_table, column):
    np.testing.assert_array_equal(read_table("k,x", column, X, sample_rate=RATE).samples, X)


def test_counter_joins_rows_across_repeated_header(read_table):
    columns = [*INDICES[:600], "n", *INDICES[600:]], [*X[:600], "x", *X[600:]]
    np.testing.assert_array_equal(read_table("n,x", *columns, sample_rate=RATE).samples, X)


@pytest.mark.parametrize(
    "header",
    [
        *("Time (10^-3 s),x", "Time (10⁻³ s),x", "Time [1e-3 s],x", "Time (0.1 ms),x", "Time (s x 1000),x"),
        *("Time (s/1000),x", "time_100us,x", "Time,x\n10^-3 s,g"),
    ],
)
def test_scale_factor_in_time_unit_requires_sample_rate(read_table, header):
    with pytest.raises(InputError, match=r"scale factor.*sample_rate="):
        read_table(header, INDICES / 50, X)
    assert read_table(header, INDICES / 50, X, sample_rate=RATE).sample_rate == RATE


@pytest.mark.parametrize(
    "field",
    [
        *("Sample rate: 2000/4 Hz", "Sample rate: 2000 Hz / 4", "fs = 2^9", "fs = 5 x 10^2", "Sample rate: 5*100"),
        *("Sample rate: 500-1000 Hz", "dt = 1/500 s", "dt: 2 10^-3 s", "Sample rate: 30000 samples per minute"),
        *("Sample rate: 5 hundred", "Sample rate: 2k5", "Sample rate (x 100): 5"),
    ],
)
def test_partly_parsed_rate_field_requires_sample_rate(read_table, field):
    with pytest.raises(InputError, match=r"not a plain number and unit.*sample_rate="):
        read_table(f"{field}\nx", X)
    assert read_table(f"{field}\nx", X, sample_rate=RATE).sample_rate == RATE
    assert read_table(f"{field}\ntime (s),x", INDICES / RATE, X).sample_rate == RATE


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("ODR: 3200 Hz", 3200),
        ("Output data rate,3200", 3200),
        ("Sample rate: 2 kilohertz", 2000),
        ("Sample rate: 2000 samples per second", 2000),
        ("Sample rate: 2 kS/s/ch", 2000),
        ("Sample rate: 2000 Hz (nominal)", 2000),
        ("Sample rate: 2000 Hz +/- 1%", 2000),
        ("Sample rate: 2000 Channels: 2", 2000),
        ("Sample rate,2000,Channels,2", 2000),
        ("Sample rate: 1,000,000 Hz", 10**6),
        ('Sample rate,"25,600.0"', 25_600),
    ],
)
def test_complete_rate_field_is_parsed(read_table, field, expected):
    assert read_table(f"{field}\nx,y", X, -X, channel="x").sample_rate == expected
