"""Seeded random plants: a machine is `ok` if, and only if, it is healthy and fully monitored."""

import json
import os
import shutil
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from bearing import monitor

BASELINE_COUNT = 10
FAULTS = ("damage", "jump", "missing channel", "dead channel", "gain drop", "overdue", "corrupt files", "too few files")
HARMLESS_EVENTS = ("respelled channel", "undated files", "clock reset", "week directories", "stop", "retention")


def write_machine(rng, make_snapshot, directory, fault, events):
    """Write daily files until today, and return their paths in the order of recording."""
    count = int(rng.integers(4, BASELINE_COUNT)) if fault == "too few files" else int(rng.integers(28, 40))
    onset = count - (2 if fault == "jump" else int(rng.integers(7, 14)))
    respelling, reset, stop = rng.integers(BASELINE_COUNT + 2, count + BASELINE_COUNT, 3) % count
    reset, undated_count = max(reset, BASELINE_COUNT + 5), rng.integers(1, 8)
    age_days = int(rng.integers(10, 400)) if fault == "overdue" else 0
    paths = []
    for index in range(count):
        active = fault if index >= onset else None
        parameters = {
            "damage": {"resonance_db": (0, 14), "impacts": (0, 1), "gain": (1, 3)},
            "jump": {"gain": (35, 35)},
            "dead channel": {"gain": (1, 0)},
            "gain drop": {"gain": (0.01, 0.01)},
        }.get(active, {})
        if "stop" in events and 3 <= stop <= index < min(stop + 3, onset - 1):
            parameters = {"gain": (0.02, 0.02), "unbalance": 0}
        samples = make_snapshot(rng.integers(2**32), **parameters)[: 1 if active == "missing channel" else 2]
        names = ("AX", "ay (g)") if "respelled channel" in events and index >= respelling else ("ax", "ay")

        recorded = datetime.now() - timedelta(days=age_days + count - 1 - index)
        is_reset = "clock reset" in events and index >= reset
        date = datetime(2000, 1, 1) + timedelta(days=int(index - reset)) if is_reset else recorded
        is_undated = "undated files" in events and index >= count - undated_count
        week = f"KW{recorded:%V}" if "week directories" in events else ""
        path = Path(directory, week, f"capture{index}.npz" if is_undated else f"{date:%Y-%m-%d}.npz")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, sample_rate=16_000, **dict(zip(names, samples, strict=False)))
        if active == "corrupt files":
            path.write_bytes(path.read_bytes()[:500])
        os.utime(path, (time.time(), recorded.timestamp()))
        paths.append(path)
    return paths


@pytest.mark.parametrize("seed", range(12))
def test_ok_means_healthy_and_fully_monitored(make_snapshot, capsys, seed):
    rng = np.random.default_rng(seed)
    names = [("T1", "T2", "T3"), ("101", "102", "103"), ("fan", "mixer", "pump")][seed % 3]
    faults = dict(zip(names, rng.permutation([None, *rng.choice(FAULTS, 2)]), strict=True))
    events = {name: [event for event in HARMLESS_EVENTS if rng.random() < 0.35] for name in names}
    paths = {name: write_machine(rng, make_snapshot, f"plant/{name}", faults[name], events[name]) for name in names}

    def get_states(directory, *settings):
        arguments = [directory, f"baseline={BASELINE_COUNT}", "format=json", "cache_dir=cache", "fail_on=watch"]
        status = monitor.main([*arguments, *settings])
        return status, {machine["machine"]: machine["state"] for machine in json.loads(capsys.readouterr().out)}

    status, states = get_states("plant")
    assert status != 0
    for name in names:
        context = (name, faults[name], events[name])
        status, single_states = get_states(f"plant/{name}")
        state = single_states[name]
        assert state == states[name], context
        if faults[name]:
            assert state not in ("ok", "stopped"), context
            assert status != 0, context
        else:
            # A wrong or missing date hides how recent the newest file is, so only `max_age` can pass it.
            is_misdated = {"clock reset", "undated files"} & set(events[name])
            assert get_states(f"plant/{name}", *["max_age=99d"] * bool(is_misdated)) == (0, {name: "ok"}), context

    for name in (name for name in names if "retention" in events[name]):
        deleted_count = rng.integers(1, len(paths[name]) - 2)
        for path in paths[name][:deleted_count] if seed % 2 else rng.choice(paths[name][:-3], deleted_count):
            path.unlink(missing_ok=True)
    shutil.rmtree("cache")
    assert get_states("plant")[1] == states, (faults, events)
