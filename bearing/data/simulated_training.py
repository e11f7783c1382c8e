"""Simulated machines that join the training windows, for images that are aligned to the bearing."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bearing.config.schema import WindowConfig
from bearing.data.cache import ArrayCache
from bearing.data.signals import load_signals
from bearing.data.splits import Span
from bearing.data.windows import WindowIndex, WindowSet
from bearing.datasets.simulated import list_machine_entries
from bearing.simulation.field import FieldMachine
from bearing.vibration.fault_envelopes import MAX_SPEED_STEPS, SCALE_STEP
from bearing.vibration.geometry import match_fault_classes

SIMULATOR_SEED = 1000
"""Differs from the default `data.draw`, so that `data=simulated_machines` is not tested on these machines."""


def add_simulated_machines(
    train: WindowSet, classes: Sequence[str], *, machine_count: int, cache: ArrayCache
) -> tuple[WindowSet, str]:
    """Append one window of each simulated machine whose condition is among `classes`.

    Machines whose speed the images could not follow are left out, because their labels would be noise.

    Returns
    -------
    windows : WindowSet
        `train`, followed by the simulated windows, whose signals have the column `simulated_training`.
    note : str
        What was added, or why nothing was.
    """
    if not (matches := match_fault_classes(classes)):
        return train, (
            "No simulated machines joined the training data, which costs accuracy on other bearings. "
            "They need the class normal, and one of inner, outer and ball."
        )
    machines = list_machine_entries(
        recordings=machine_count,
        seed=SIMULATOR_SEED,
        max_speed_error=MAX_SPEED_STEPS * SCALE_STEP,
        machine_type=FieldMachine,
    )
    entries = [
        dataclasses.replace(entry, columns={**entry.columns, "label": matches[label], "simulated_training": True})
        for entry in machines
        if (label := entry.columns["label"]) in matches
    ]
    indexes = [
        WindowIndex(Span(signal, 0, signal.length), signal.length, np.zeros(1, np.int64), classes.index(signal.label))
        for signal in load_signals(entries, WindowConfig(resample=False), cache)
    ]
    windows = dataclasses.replace(
        train,
        indexes=train.indexes + indexes,
        recording_indices=np.append(train.recording_indices, len(train.indexes) + np.arange(len(indexes))),
        window_indices=np.append(train.window_indices, np.zeros(len(indexes), np.int64)),
    )
    return windows, f"{len(indexes)} simulated machines joined the training data."


def split_by_source(windows: WindowSet, groups: list[np.ndarray]) -> list[np.ndarray]:
    """Split each group of window indices into its recorded and simulated parts, so that batches hold half of each."""
    flags = np.array(["simulated_training" in index.span.signal.columns for index in windows.indexes])
    if not flags.any():
        return groups
    is_simulated = flags[windows.recording_indices]
    parts = [(group[is_simulated[group] == flag], group) for group in groups for flag in (False, True)]
    return [part if len(part) else group for part, group in parts]
