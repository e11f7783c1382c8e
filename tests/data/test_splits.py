import dataclasses
import itertools

import numpy as np
import pytest

from bearing import ImageMaker, InputError
from bearing.config.schema import AugmentConfig, SplitConfig, WindowConfig
from bearing.data.datasets import AugmentedImageDataset
from bearing.data.samplers import BalancedBatchSampler, BatchRequest, SequentialBatchSampler
from bearing.data.splits import split_signals
from bearing.data.windows import create_split_windows, resolve_window_config

NOISE = np.random.default_rng(0).standard_normal(12_000)


def create_noise_signals(create_signals, columns):
    return create_signals([(NOISE[index : 6000 + 700 * index], row) for index, row in enumerate(columns)])


def split_into_windows(signals, settings, window, seed=0):
    split = split_signals(signals, settings, seed)
    classes = sorted({signal.label for signal in signals})
    return split, create_split_windows(split, resolve_window_config(window, split), settings, classes, seed)


def collect_sample_indices(windows):
    return {(span.signal.name, sample) for span in windows.list_spans() for sample in range(span.start, span.stop)}


@pytest.mark.parametrize("kind", ["time", "group", "auto"])
@pytest.mark.parametrize("seed", range(12))
def test_splits_share_no_sample(kind, seed, create_signals):
    generator = np.random.default_rng(seed)
    group_count = int(generator.integers(2, 5))
    signals = create_noise_signals(
        create_signals, [{"label": label, "load": load} for label in "ab" for load in range(group_count)]
    )
    settings = SplitConfig(
        kind, generator.uniform(0.3, 0.6), generator.uniform(0.15, 0.25), "load" if kind == "group" else None
    )
    window = WindowConfig(length=int(generator.integers(32, 700)), overlap=generator.uniform(0, 0.8), test_hop=97)
    _, split_windows = split_into_windows(signals, settings, window, seed)
    for one, other in itertools.combinations(map(collect_sample_indices, split_windows.values()), 2):
        assert one
        assert other
        assert not one & other


def test_random_split_leaks_and_is_flagged(create_signals):
    signals = create_noise_signals(create_signals, [{"label": "a"}, {"label": "b"}])
    split, split_windows = split_into_windows(signals, SplitConfig("random", 0.7, 0.1), WindowConfig(length=200))
    assert split.leaky
    assert collect_sample_indices(split_windows["train"]) & collect_sample_indices(split_windows["test"])
    assert len(split_windows["test"]) == pytest.approx(0.2 * sum(map(len, split_windows.values())), abs=2)


def test_count_disjoint_ignores_overlapping_windows(create_signals):
    signals = create_signals([(NOISE[:5000], {"label": "a"}), (NOISE[5000:10_000], {"label": "b"})])
    test = split_into_windows(signals, SplitConfig(), WindowConfig(length=400, test_hop=100))[1]["test"]
    assert (len(test), test.count_disjoint()) == (14, 4)


def test_validation_falls_back_to_the_ends_of_training_recordings(create_signals):
    signals = create_noise_signals(
        create_signals, [{"label": label, "load": load} for label in "ab" for load in (0, 1)]
    )
    split = split_signals(signals, SplitConfig("group", column="load", test_groups=["1"]), 0)
    assert {span.signal.columns["load"] for span in split.spans["test"]} == {1}
    for train, validation in zip(split.spans["train"], split.spans["validation"], strict=True):
        assert (train.signal, train.stop, validation.stop) == (
            validation.signal,
            validation.start,
            train.signal.length,
        )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            [{"label": label, "bearing": f"{label}{n % 2}"} for label in "ab" for n in range(4)],
            ("group", "bearing", True),
        ),
        ([{"label": label, "machine": n} for label in "ab" for n in range(2)], ("group", "machine", True)),
        (
            [{"label": label, "bearing": "6205"} for label in "ab" for _ in range(3)],
            ("group", "recording", False),
        ),
        ([{"label": label} for label in "aaabb"], ("time", None, False)),
        ([{"label": label, "recording": f"{label}.wav"} for label in "aaabbb"], ("time", None, False)),
        (
            [{"label": label, "bearing_id": label, "machine": n} for label in "ab" for n in range(2)],
            ("group", "machine", False),
        ),
    ],
)
def test_auto_split_selects_the_strictest_strategy(columns, expected, create_signals):
    split = split_signals(create_noise_signals(create_signals, columns), SplitConfig("auto"), 0)
    assert (split.kind, split.column, split.bearings_held_out) == expected


def test_column_split_follows_the_manifest(create_signals):
    signals = create_noise_signals(
        create_signals, [{"label": label, "subset": subset} for label in "ab" for subset in ("Train", "val", "test")]
    )
    split = split_signals(signals, SplitConfig("column", column="subset"), 0)
    assert [[span.signal.name for span in spans] for spans in split.spans.values()] == [
        ["r0", "r3"],
        ["r1", "r4"],
        ["r2", "r5"],
    ]


def test_class_without_training_data_is_rejected(create_signals):
    signals = create_noise_signals(
        create_signals, [{"label": "a", "load": 0}, {"label": "b", "load": 1}, {"label": "a", "load": 1}]
    )
    with pytest.raises(InputError, match="'b' has no training data"):
        split_into_windows(signals, SplitConfig("group", column="load", test_groups=[1]), WindowConfig(length=100))


@pytest.mark.parametrize(("rate", "length"), [(5000, 1024), (12_000, 2048), (100_000, 16_384)])
def test_default_window_length_follows_the_sample_rate(rate, length, create_signals):
    signals = create_signals([(np.tile(NOISE, 8), {"label": "a", "rate": rate})])
    assert resolve_window_config(WindowConfig(), split_signals(signals, SplitConfig(), 0)).length == length


def test_augmented_windows_stay_within_their_span(create_signals):
    class IdentityTransform(ImageMaker):
        def __call__(self, windows):
            return windows

    spiked = np.concatenate([NOISE[:600] * 1e-3, np.resize([1e3, -1e3], 400)])
    train = split_into_windows(create_signals([(spiked, {"label": "a"})]), SplitConfig(), WindowConfig(length=180))[1][
        "train"
    ]
    dataset = AugmentedImageDataset(train, IdentityTransform(), AugmentConfig(offsets=True, speed=0.1))
    windows = dataset.load_images(BatchRequest(np.zeros(3000, int)))
    assert len(np.unique(windows[:, 0])) > 300
    assert np.abs(windows).max() < 0.01


@pytest.mark.parametrize("changes", [{"offsets": True}, {"speed": 0.1}, {"offsets": True, "speed": 0.1}])
@pytest.mark.parametrize(
    ("split", "window"),
    [({"shots": 1}, {}), ({"shots": 2}, {"first_samples": 800}), ({}, {"first_samples": 800})],
    ids=["one shot", "two shots of a start", "a start"],
)
def test_augmentation_reads_only_declared_samples(split, window, changes, create_signals):
    class IdentityTransform(ImageMaker):
        def __call__(self, windows):
            return windows

    def load_training_images(samples):
        settings = WindowConfig(length=100, resample=False, **window)
        (signal,) = create_signals([(samples, {"label": "a"})])
        signal = dataclasses.replace(signal, max_length=settings.first_samples)
        train = split_into_windows([signal], SplitConfig(**split), settings)[1]["train"]
        request = BatchRequest(np.resize(np.arange(len(train)), 200))
        return train, AugmentedImageDataset(train, IdentityTransform(), AugmentConfig(**changes)).load_images(request)

    train, before = load_training_images(NOISE)
    declared = np.zeros(len(NOISE), bool)
    for span in train.list_spans() if split else [train.indexes[0].span]:
        declared[span.start : span.stop] = True
    assert declared.sum() <= (100 * split["shots"] if split else 480)
    shuffled = NOISE.copy()
    shuffled[~declared] = np.random.default_rng(0).permutation(NOISE[~declared])
    assert np.allclose(load_training_images(shuffled)[1], before, atol=1e-5)


def test_balanced_sampler_draws_classes_equally():
    labels = np.repeat([0, 1, 2], [900, 90, 10])
    members = [np.flatnonzero(labels == label) for label in range(3)]
    sampler = BalancedBatchSampler(members, 900, batch_size=30)
    assert np.bincount(labels[np.concatenate([request.indices for request in sampler])]).tolist() == [
        300,
        300,
        300,
    ]


@pytest.mark.parametrize(("count", "ranks"), [(1, 3), (33, 2), (65, 2), (100, 3)])
def test_sequential_sampler_gives_ranks_equal_steps_and_covers_all_windows(count, ranks):
    rank_batches = [list(SequentialBatchSampler(count, batch_size=32, rank=rank, ranks=ranks)) for rank in range(ranks)]
    assert len(set(map(len, rank_batches))) == 1
    scored = [index for batches in rank_batches for batch in batches if not batch.padding for index in batch.indices]
    assert sorted(scored) == list(range(count))
