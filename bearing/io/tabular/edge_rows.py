"""Reject a table whose first or last numeric rows may be metadata or a summary instead of samples."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np

from bearing.io.columns import PROBE_LENGTH
from bearing.io.errors import OptionError
from bearing.io.stream import is_missing
from bearing.io.tabular.body import MIN_SAMPLE_COUNT, BodyParser
from bearing.io.tabular.cells import get_notation, parse_numbers
from bearing.io.tabular.layout import is_column_numbering

EDGE_ROW_COUNT = 3
MAX_SAMPLING_INTERVAL_SECONDS = 0.01
MAX_COINCIDENCE_PROBABILITY = 5e-5
"""A row is a summary if the probability that a sample equals the mean or sum as closely is below this."""

MAX_PEAK_RATIO = 4
"""An edge value that exceeds the peak of the adjacent samples by this factor may be a rate, a speed or a gain."""


class AmbiguousRowError(OptionError):
    """The first or last rows may or may not be samples."""


def check_first_rows(body: BodyParser, signals: Sequence[np.ndarray], *, has_names: bool) -> list[str]:
    """Raise `OptionError` if the first rows may be a summary, a count, a rate or a sampling interval.

    Parameters
    ----------
    body : BodyParser
        The parsed table.
    signals : sequence of ndarray, each of shape (body.length,)
        Its numeric columns other than monotonic axes.
    has_names : bool
        Whether it has a header of names.

    Returns
    -------
    list of str
        Notes on a first row that was accepted as a sample.
    """
    if (skipped_count := sum(map(body.schema.is_data, body.preamble))) > max(body.length, MIN_SAMPLE_COUNT):
        raise OptionError(
            "it is unclear where the data starts: {:,} rows of numbers lie above the last header, and only {:,} from "
            "row {:,} on. Correct any cells that are not numbers, or give {skip_rows} and {header}.",
            *(skipped_count, body.length, body.first_row_numbers[0]),
        )
    # pandas writes 0 above a single unnamed column.
    may_be_header = not has_names and body.first_rows[0] == ["0"]
    # A time column leaves no ambiguity, since such a row would be out of sequence.
    if not body.schema.axes and body.length >= MIN_SAMPLE_COUNT:
        indices = [*_find_atypical_rows(body, has_names), *_find_outlier_rows(signals)]
        # Within the range of the samples, an extra 0 changes no level. Outside it, it would be their peak.
        indices += [0] if may_be_header and not (np.any(signals[0][1:] <= 0) and np.any(signals[0][1:] >= 0)) else []
        if indices or (body.length > MIN_SAMPLE_COUNT and _is_summary_row([values[::-1] for values in signals], 1)):
            raise AmbiguousRowError(
                "row {0} ({1!r}) is unlike the rows below it, or is their mean or sum, so it may be a sample, or a "
                "header, a count or a summary. Give {skip_rows}{0} to skip it, or {skip_rows}0 to read it.",
                *(body.first_row_numbers[index := max(indices, default=0)], " ".join(body.first_rows[index])[:40]),
            )
    return ["Read the first row, 0, as a sample. If it is a header, give header=1."] if may_be_header else []


def check_last_rows(body: BodyParser, signals: Sequence[np.ndarray]) -> None:
    """Raise `OptionError` if one of the last rows is the count, mean or sum of the rows above, or an outlier."""
    if body.length <= MIN_SAMPLE_COUNT:
        return
    outliers = [] if body.schema.axes else [*_find_outlier_rows([values[::-1] for values in signals])]
    for offset in range(EDGE_ROW_COUNT + 1, 0, -1):
        is_count = offset == 1 and any(map(_ends_with_count, signals))
        if offset - 1 in outliers or is_count or _is_summary_row(signals, offset):
            raise AmbiguousRowError(
                "row {:,} is the count, the mean or the sum of the rows above it, or is far larger than they are, so "
                "it may be a sample or a summary. Give {skip_footer}{} to skip it, or {skip_footer}0 to read it.",
                *(body.tail[-offset][0], body.last_row_number - body.tail[-offset][0] + 1),
            )


def _find_atypical_rows(body: BodyParser, has_names: bool) -> Iterator[int]:
    """Yield the indices of the first rows that differ from the later ones in magnitude or in notation."""
    rows, schema = body.first_rows[:200], body.schema
    if parse_numbers(rows[0][:1])[0] == body.length - 1 or (len(rows[0]) == 2 and is_column_numbering(rows[0])):
        yield 0
    for column_index in schema.types:
        cells = [row[column_index] if column_index < len(row) else "" for row in rows]
        values, notations = parse_numbers(cells), {*map(get_notation, cells[EDGE_ROW_COUNT:])}
        if not len(later_values := values[EDGE_ROW_COUNT:][np.isfinite(values[EDGE_ROW_COUNT:])]):
            continue
        midrange, span = (later_values.max() + later_values.min()) / 2, np.ptp(later_values)
        for index in np.flatnonzero(np.isfinite(values[:EDGE_ROW_COUNT])).tolist():
            notation, value = get_notation(cells[index]), values[index]
            is_far_integer = notation is None and abs(value - midrange) > 3 * span > 0
            is_integer_row = len(schema.types) > 1 and not any(map(get_notation, filter(None, rows[index])))
            may_be_interval = schema.width == 1 and 0 < value <= MAX_SAMPLING_INTERVAL_SECONDS
            may_be_metadata = value != 0 and (len(notations) == 1 or is_integer_row or may_be_interval)
            if (is_far_integer and not has_names) or (
                notation not in notations and (is_far_integer or may_be_metadata)
            ):
                yield index


def _find_outlier_rows(signals: Sequence[np.ndarray]) -> Iterator[int]:
    """Yield the indices of the first rows that exceed the peak of the later samples by `MAX_PEAK_RATIO`."""
    for values in signals:
        magnitudes = np.where(is_missing(values[:PROBE_LENGTH]), 0, np.abs(values[:PROBE_LENGTH]))
        if peak := magnitudes[EDGE_ROW_COUNT:].max():
            yield from np.flatnonzero(magnitudes[:EDGE_ROW_COUNT] > MAX_PEAK_RATIO * peak).tolist()


def _ends_with_count(values: np.ndarray) -> bool:
    return values[-1] == len(values) - 1 > 2 * np.abs(values[-PROBE_LENGTH:-1]).max(initial=0)


def _is_summary_row(signals: Sequence[np.ndarray], offset: int) -> bool:
    """Test whether the row `offset` from the end equals the means or sums of the rows above, beyond coincidence."""
    probability = 1.0
    for values in signals:
        value, total = float(values[-offset]), values[:-offset].sum(dtype=np.float64)
        if not np.isfinite(value + total) or value in (0, values[0]):
            continue
        tolerance = max(0.51 * 10.0 ** int(Decimal(repr(value)).as_tuple().exponent), 1e-9 * abs(value))
        if min(abs(value - total), abs(value - total / (len(values) - offset))) > tolerance:
            return False
        probability *= tolerance / (values[:PROBE_LENGTH].std() + tolerance)
    return probability < MAX_COINCIDENCE_PROBABILITY
