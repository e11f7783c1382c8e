"""Reading in blocks, from audio files and from memory."""

import tracemalloc

import numpy as np
import pytest
import soundfile

from bearing.io import create_stream, open_channels, read_recording
from bearing.io.stream import BLOCK_LENGTH, MAX_GAP_LENGTH, check_gaps, interpolate_gaps
from bearing.utils.errors import InputError


def generate_noise(length):
    return np.random.default_rng(0).integers(-(2**14), 2**14, length) / 2**15


def concatenate_blocks(stream):
    return np.concatenate(list(stream.iterate_blocks()))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_blocks_concatenate_to_file_on_every_pass(tmp_path, subtype):
    signal = generate_noise(BLOCK_LENGTH + 10)
    soundfile.write(tmp_path / "run.wav", signal, 25_600, subtype)
    stream = open_channels(tmp_path / "run.wav").streams[0]
    assert (stream.length, stream.sample_rate, stream.notes) == (len(signal), 25_600, ())
    np.testing.assert_array_equal(concatenate_blocks(stream), signal)
    np.testing.assert_array_equal(concatenate_blocks(stream), signal)


@pytest.mark.parametrize(("name", "subtype"), [("a.wav", "PCM_16"), ("a.wav", "FLOAT"), ("a.flac", "PCM_16")])
def test_memory_does_not_grow_with_length(tmp_path, name, subtype):
    def measure_peak_memory(blocks):
        soundfile.write(tmp_path / name, np.zeros(blocks * BLOCK_LENGTH, np.float32), 25_600, subtype)
        tracemalloc.start()
        try:
            assert sum(map(len, open_channels(tmp_path / name).streams[0].iterate_blocks())) == blocks * BLOCK_LENGTH
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(16) < 1.2 * measure_peak_memory(4)


def test_gap_across_audio_blocks_is_interpolated(tmp_path):
    signal = generate_noise(BLOCK_LENGTH + 100)
    signal[BLOCK_LENGTH - 2 : BLOCK_LENGTH + 2] = np.nan
    soundfile.write(tmp_path / "run.wav", signal, 8000, "DOUBLE")
    stream = open_channels(tmp_path / "run.wav").streams[0]
    span = slice(BLOCK_LENGTH - 3, BLOCK_LENGTH + 3)
    np.testing.assert_allclose(concatenate_blocks(stream)[span], np.linspace(signal[span][0], signal[span][-1], 6))
    assert "Interpolated 4 missing samples" in stream.notes[0]


@pytest.mark.parametrize("size", [0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFDB, 0xFFFFFFFF])
def test_wav_with_placeholder_size_is_read(tmp_path, size):
    soundfile.write(tmp_path / "run.wav", generate_noise(100), 8000)
    content = (tmp_path / "run.wav").read_bytes()
    (tmp_path / "run.wav").write_bytes(content[:40] + size.to_bytes(4, "little") + content[44:])
    np.testing.assert_array_equal(read_recording(tmp_path / "run.wav").samples, generate_noise(100))


@pytest.mark.parametrize("length", [5000, BLOCK_LENGTH + 10])
def test_flac_of_unknown_length_is_read_unless_truncated(tmp_path, length):
    soundfile.write(path := tmp_path / "run.flac", generate_noise(length), 8000)
    content = bytearray(path.read_bytes())
    content[22:26] = bytes(4)  # STREAMINFO's sample count.
    path.write_bytes(content)
    assert open_channels(path).streams[0].length == length
    np.testing.assert_array_equal(read_recording(path).samples, generate_noise(length))
    path.write_bytes(content[:-1000])
    with pytest.raises(InputError, match="truncated"):
        read_recording(path)


def test_empty_wav_is_rejected(tmp_path):
    soundfile.write(tmp_path / "run.wav", np.empty(0), 8000)
    with pytest.raises(InputError, match="no samples"):
        open_channels(tmp_path / "run.wav").streams[0]


def test_error_while_streaming_names_file(tmp_path):
    soundfile.write(tmp_path / "run.flac", generate_noise(100_000), 8000)
    content = bytearray((tmp_path / "run.flac").read_bytes())
    content[50_000:60_000] = bytes(10_000)
    (tmp_path / "run.flac").write_bytes(content)
    with pytest.raises(InputError, match=r"run\.flac: .*damaged"):
        read_recording(tmp_path / "run.flac")


@pytest.mark.parametrize("seed", range(40))
def test_gap_handling_is_independent_of_block_boundaries(seed):
    random = np.random.default_rng(seed)
    signal = random.normal(size=3000)
    length = int(random.integers(1, 2 * MAX_GAP_LENGTH))
    start = random.choice([0, 1500, len(signal) - length])
    signal[start : start + length] = np.nan
    split_indices = np.unique(np.clip(start + random.integers(-2, length + 2, 4), 1, len(signal) - 1))
    blocks = np.split(signal, split_indices)

    if length > MAX_GAP_LENGTH:
        with pytest.raises(InputError, match=f"from sample {start + 1:,}"):
            check_gaps(blocks)
    else:
        valid_indices = np.flatnonzero(np.isfinite(signal))
        assert check_gaps(blocks) == check_gaps([signal])
        expected = np.interp(np.arange(len(signal)), valid_indices, signal[valid_indices])
        np.testing.assert_allclose(np.concatenate(list(interpolate_gaps(blocks))), expected)


@pytest.mark.parametrize("samples", [[1, 5, 2], np.array([[1], [5], [2]], np.int16), np.float32([1, 5, 2])])
def test_create_stream_converts_to_float(samples):
    stream = create_stream(samples, 100)
    assert (concatenate_blocks(stream).tolist(), concatenate_blocks(stream).dtype.kind, stream.length) == (
        [1, 5, 2],
        "f",
        3,
    )


def test_interpolation_does_not_modify_input():
    samples = generate_noise(200)
    samples[7] = np.nan
    assert np.isfinite(concatenate_blocks(create_stream(samples, 100))).all()
    assert np.isnan(samples[7])


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "no samples"),
        (3.0, "shape"),
        (np.zeros((2, 50)), "shape"),
        ([[1, 2], [3]], "not an array"),
        (["1", "2"], "real numbers"),
        ([1j, 2j], "real numbers"),
        ([np.nan] * 3, "3 of 3 samples are missing"),
        (np.ma.masked_all(50), "gap of 50"),
    ],
)
def test_create_stream_rejects_invalid_array(samples, cause):
    with pytest.raises(InputError, match=cause):
        create_stream(samples, 100)
