import numpy as np
import pytest

from bearing.config.schema import WindowConfig
from bearing.data.cache import ArrayCache
from bearing.data.signals import load_signals
from bearing.datasets.entries import RecordingEntry
from bearing.io.stream import Recording


@pytest.fixture(scope="session")
def create_signals(tmp_path_factory):
    """Return a function that loads signals from (samples, columns) pairs, through the real cache."""
    cache = ArrayCache(tmp_path_factory.mktemp("cache"))

    def create_signals(recordings, *, resample=False):
        entries = [
            RecordingEntry(
                f"r{index}",
                columns,
                lambda samples=samples, columns=columns: Recording(samples, columns.get("rate", 12_000)),
                lambda samples=samples, columns=columns: f"{hash(np.asarray(samples).tobytes())} {columns.get('rate')}",
            )
            for index, (samples, columns) in enumerate(recordings)
        ]
        return load_signals(entries, WindowConfig(resample=resample), cache)

    return create_signals
