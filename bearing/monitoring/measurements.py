"""Read each file once, block by block, and reduce each channel to one fixed-size record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bearing.io import Channels
from bearing.io.errors import add_error_context
from bearing.monitoring.indicators import (
    ENVELOPE_KURTOSIS,
    ENVELOPE_PEAKS,
    INDICATOR_COUNT,
    MIN_SAMPLE_COUNT,
    OVERALL,
    SPECTRUM_EDGES_HZ,
    measure_block,
    power_to_db,
)
from bearing.monitoring.machines import RecordingSetup
from bearing.monitoring.timestamps import format_stored_time
from bearing.utils.errors import InputError
from bearing.vibration.levels import ACCELERATION_UNITS, resolve_unit
from bearing.vibration.quality import SignalQualityMeter
from bearing.vibration.velocity import compute_velocity, get_velocity_cutoff

SIGNAL_DEFECTS = ("", "dead", "stopped", "clipping")
RECORD = np.dtype(
    [
        ("indicators", "f4", INDICATOR_COUNT),
        ("spectrum", "i1", len(SPECTRUM_EDGES_HZ) - 1),
        ("peak_hz", "f4", 2),
        ("levels", "f4", 5),  # RMS, peak, crest factor, kurtosis and velocity
        ("sample_rate", "f4"),
        ("seconds", "f4"),
        ("rpm", "f4"),
        ("defect", "u1"),
    ]
)
"""One channel's measurements. `indicators` are in dB, relative to 1 g where the unit is known. `spectrum` is in dB
relative to the overall level, and `defect` is an index into `SIGNAL_DEFECTS`."""

SPECTRUM_FLOOR_DB = -128
MAX_SAMPLE_RANGE = 1e15


class ChannelLayout(NamedTuple):
    """A file's channel names, units and reader notes, which most files of a machine have in common."""

    channels: Sequence[str] = ()
    units: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class FileMeasurement:
    """One file's result. `records` holds a `RECORD` for each channel."""

    records: bytes
    layout: ChannelLayout
    time: str = ""
    """The start stored in the file, from `format_stored_time`."""
    error: str = ""


def measure_file(file: str, setup: RecordingSetup) -> FileMeasurement:
    """Measure every channel of a file. An `InputError` is returned as `error`, not raised."""
    try:
        with add_error_context(file):
            channels = setup.open_file(file)
            channel_arguments = [setup.get_arguments(index) for index in range(len(channels.streams))]
            rpm, speed_notes = setup.measure_speed(channels)
            units = tuple(
                resolve_unit(stream.unit, unit=arguments.get("unit"), scale=arguments.get("scale"))
                for stream, arguments in zip(channels.streams, channel_arguments, strict=True)
            )
            cutoff_hz = get_velocity_cutoff(rpm or setup.machines[0].min_nominal_rpm)
            records = _measure_channels(
                channels, units, [arguments.get("scale", 1.0) for arguments in channel_arguments], rpm, cutoff_hz
            )
    except InputError as error:
        return FileMeasurement(b"", ChannelLayout(), error=str(error))
    names = tuple(stream.channel for stream in channels.streams)
    notes = tuple(dict.fromkeys(note for stream in channels.streams for note in stream.notes))
    time = next(filter(None, (format_stored_time(stream.time_text, stream.time) for stream in channels.streams)), "")
    return FileMeasurement(records.tobytes(), ChannelLayout(names, units, notes + speed_notes), time)


def _measure_channels(
    channels: Channels, units: Sequence[str], scales: Sequence[float], rpm: float | None, cutoff_hz: float
) -> np.ndarray:
    streams = channels.streams
    if (min_length := min(stream.length for stream in streams)) < MIN_SAMPLE_COUNT:
        raise InputError(f"it is too short: {min_length} samples, where {MIN_SAMPLE_COUNT} are needed.")
    records = np.zeros(len(streams), RECORD)
    meters = [SignalQualityMeter() for _ in streams]
    sums, counts, max_block_length = (
        np.zeros((len(streams), INDICATOR_COUNT + 1 + len(SPECTRUM_EDGES_HZ))),
        np.zeros(len(streams)),
        0,
    )
    for blocks in channels.iterate_blocks():
        indices_by_shape: dict[tuple[int, float], list[int]] = {}
        for index, block in enumerate(blocks):
            meters[index].add_block(block)
            if meters[index].max_value - meters[index].min_value > MAX_SAMPLE_RANGE:
                raise InputError(
                    f"its values span more than {MAX_SAMPLE_RANGE:g}, which no vibration does. Is it damaged?"
                )
            max_block_length = max(max_block_length, len(block))
            # A short last block is skipped, because its resolution differs.
            if not counts[index] or len(block) == max_block_length:
                indices_by_shape.setdefault((len(block), streams[index].sample_rate), []).append(index)
        for (length, sample_rate), indices in indices_by_shape.items():
            samples = np.stack([blocks[i] for i in indices])
            *powers, records["peak_hz"][indices] = measure_block(samples, sample_rate, rpm, cutoff_hz)
            sums[indices] += length * np.hstack(powers)
            counts[indices] += length
    indicators, velocity, spectrum = np.split(sums / counts[:, None], [INDICATOR_COUNT, INDICATOR_COUNT + 2], axis=1)

    factors_to_g = [ACCELERATION_UNITS.get(unit, ACCELERATION_UNITS["g"]) / ACCELERATION_UNITS["g"] for unit in units]
    gains = np.multiply(scales, factors_to_g)[:, None] ** 2
    scaled = indicators * gains
    scaled[:, ENVELOPE_KURTOSIS], scaled[:, ENVELOPE_PEAKS] = (
        indicators[:, ENVELOPE_KURTOSIS],
        indicators[:, ENVELOPE_PEAKS],
    )
    records["indicators"] = power_to_db(scaled)
    records["spectrum"] = np.fmax(
        power_to_db(spectrum) - power_to_db(indicators[:, [OVERALL]]), SPECTRUM_FLOOR_DB
    ).round()
    for record, stream, meter, unit, scale, mean_squares in zip(
        records, streams, meters, units, scales, velocity, strict=True
    ):
        levels, defect = meter.compute_levels(scale=scale), meter.detect_defect()
        velocity_mm_s = scale * compute_velocity(mean_squares[0], mean_squares[1], unit)
        record["levels"] = levels.rms, levels.peak, levels.crest_factor, levels.kurtosis, velocity_mm_s
        record["sample_rate"], record["seconds"] = stream.sample_rate, stream.length / stream.sample_rate
        record["rpm"], record["defect"] = (
            np.nan if rpm is None else rpm,
            SIGNAL_DEFECTS.index(defect.kind if defect else ""),
        )
    return records
