"""Select channels by name or index."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from bearing.io.columns import normalize_name
from bearing.io.errors import OptionError, format_list
from bearing.io.roles import SPECTRUM, TREND, WAVEFORM
from bearing.io.stream import PulseTimes, RecordingStream

ChannelSelector = str | int | Sequence[str | int] | None

OTHER_QUANTITY_NAME = re.compile(
    r"\b(tach\w*|key ?phasor|encoder|trigger|rpm|speed|temp|temperature|humidity|torque|force|load|pressure|current"
    r"|gyro\w*|gps|video|battery|label|class|status)\d*\b"
)
OTHER_QUANTITY_UNIT = re.compile(r"rpm|°c|°f|deg ?c|k?n|n\W?m|a|bar|(deg|rad|°)/s", re.IGNORECASE)
QUALIFIER = re.compile(r"\b(motor|shaft|rotor|phase|oil|bearing|ambient|signal|pulse|data|[a-z]|\d+|nm|kn|bar)\b")


@dataclass(frozen=True, eq=False)
class Candidate:
    """A column that ``channel=`` can name. `index` counts all the columns of the file, and `length` is in samples."""

    index: int
    name: str = ""
    role: str = WAVEFORM
    unit: str = ""
    length: int = 0
    notes: tuple[str, ...] = ()
    open_stream: Callable[[], RecordingStream] = NotImplemented
    read_pulse_times: Callable[[], PulseTimes] = NotImplemented

    @property
    def title(self) -> str:
        return self.name or str(self.index)

    @property
    def is_waveform(self) -> bool:
        return self.role == WAVEFORM

    @property
    def is_other_quantity(self) -> bool:
        """Whether the name or unit excludes vibration: ``Motor speed`` does, but ``High speed shaft`` does not."""
        base_name = re.sub(r"[\[(].*|\.Data$", "", self.name).replace("/", ".").rpartition(".")[2]
        normalized = " ".join(QUALIFIER.sub("", normalize_name(base_name)).split())
        has_other_name = normalized and not OTHER_QUANTITY_NAME.sub("", normalized).strip()
        has_vibration_unit = re.match(r"m?g$|[mc]?m/s|in/s", self.unit)
        return bool(OTHER_QUANTITY_UNIT.fullmatch(self.unit) or (has_other_name and not has_vibration_unit))

    def __str__(self) -> str:
        return f"{self.index} {self.name!r}" if self.name else str(self.index)


def select_channels(
    candidates: Sequence[Candidate], selector: ChannelSelector, file_stem: str
) -> dict[int, tuple[str, ...]]:
    """Select waveform columns.

    Parameters
    ----------
    candidates : sequence of Candidate
        All the columns of the file.
    selector : str, int, sequence of them, or None
        Names, substrings of names, indices, or ``"all"``. None selects the only waveform.
    file_stem : str
        The file's name without its suffix, which disambiguates CWRU's variables.

    Returns
    -------
    dict
        The notes on the selection, by the index of each selected column.
    """
    signals = [column for column in candidates if column.is_waveform]
    _require_waveform(candidates, signals, selector)
    if isinstance(selector, str) and not any(column.name == selector.strip() for column in candidates):
        if selector.strip().lower() == "all":
            eligible = _filter_by_file_number(signals, file_stem) or signals
            selected = [column for column in eligible if not column.is_other_quantity] or eligible
            skipped = format_list([repr(column.title) for column in signals if column not in selected], max_count=8)
            notes = (f"Skipped {skipped}: not this recording's vibration.",) if skipped else ()
            return {column.index: notes for column in selected}
        if "," in selector or re.fullmatch(r"\[.*\]", selector):
            selector = [item.strip(" '\"") for item in re.sub(r"^\[(.*)\]$", r"\1", selector).split(",")]
    selectors: Sequence[Any] = selector if isinstance(selector, list | tuple) and selector else [selector]
    return dict(_select_channel(candidates, signals, item, file_stem) for item in selectors)


def find_columns(candidates: Sequence[Candidate], selector: str | int, option: str) -> list[Candidate]:
    """Find the columns of any role that match `selector`. `option` is its name, as an `OptionError` template."""
    matches, _ = _match_columns([replace(column, role=WAVEFORM) for column in candidates], selector)
    if not matches:
        raise OptionError(option + "{} names none of its columns: {}.", selector, format_list([*map(str, candidates)]))
    return [candidates[column.index] for column in matches]


def _require_waveform(candidates: Sequence[Candidate], signals: Sequence[Candidate], selector: ChannelSelector) -> None:
    # If at least half of the columns are statistics, the others, such as speed or temperature, are trends too.
    trends = [column for column in candidates if column.role == TREND]
    if trends and len(trends) >= len(signals) and (selector in (None, "all") or not signals):
        template = "it holds {} ({!r}), and a fault cannot be diagnosed from those. Export the raw waveform"
        alternative = ", or give {channel} if {!r} is one." if signals else "."
        raise OptionError(template + alternative, TREND, trends[0].name, *(column.title for column in signals[:1]))
    if not signals:
        spectra_first = sorted(candidates, key=lambda column: column.role != SPECTRUM)
        roles = format_list([f"column {column} holds {column.role}" for column in spectra_first], max_count=8)
        raise OptionError("there is no vibration in it: {}. Export the waveform itself.", roles or "no numbers")


def _select_channel(
    candidates: Sequence[Candidate], signals: Sequence[Candidate], selector: Any, file_stem: str
) -> tuple[int, tuple[str, ...]]:
    matches, is_inexact = (list(signals), False) if selector is None else _match_columns(candidates, selector)
    if selector is not None and len(matches) > 1 and len(numbered := _filter_by_file_number(matches, file_stem)) == 1:
        matches, is_inexact = numbered, True
    if len(matches) == 1 and matches[0].is_waveform:
        return matches[0].index, (f"Matched the channel {selector!r} to {matches[0].name!r}.",) if is_inexact else ()
    if not matches:
        # If the columns have no names, their notes give the reason.
        cause = " ".join([f"it has no channel {selector!r}.", *(() if signals[0].name else signals[0].notes)])
    elif len(matches) > 1:
        cause = f"{'it has' if selector is None else f'{selector!r} matches'} {len(matches)} channels."
    else:
        cause = f"column {matches[0]} holds {matches[0].role}, not vibration."
    choices = matches if len(matches) > 1 else signals
    method = "name or index" if any(column.name for column in choices) else "index"
    raise OptionError("{} Choose one by {} with {channel}: {}.", cause, method, format_list([*map(str, choices)]))


def _match_columns(candidates: Sequence[Candidate], selector: object) -> tuple[list[Candidate], bool]:
    """Return the closest matches, and whether they match only a part of a word."""
    if isinstance(selector, bool) or not isinstance(selector, str | Integral):
        return [], False
    if isinstance(selector, str) and (exact := [column for column in candidates if column.name == selector.strip()]):
        return exact, False
    if re.fullmatch(r"\s*-?[0-9]+\s*", str(selector)):
        return [column for column in candidates if column.index == int(selector)], False
    if not (normalized := normalize_name(str(selector))):
        return [], False
    letters = normalized.replace(" ", "")
    names = [(column, normalize_name(column.name)) for column in candidates]
    by_name = [column for column, name in names if name.replace(" ", "") == letters]
    by_words = [column for column, name in names if f" {normalized} " in f" {name} " and column.is_waveform]
    by_letters = [column for column, name in names if letters in name.replace(" ", "") and column.is_waveform]
    return by_name or by_words or by_letters, not (by_name or by_words)


def _filter_by_file_number(columns: Sequence[Candidate], file_stem: str) -> list[Candidate]:
    """Keep the CWRU variables with the file's number: 99.mat contains X098_DE_time as well as X099_DE_time."""
    return [column for column in columns if file_stem.isdecimal() and re.match(rf"X0*{int(file_stem)}_", column.name)]
