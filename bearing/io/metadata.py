"""Parse a file's metadata fields, and find the unit, the start time and the sample rate among them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from bearing.io.columns import Column, Metadata, normalize_name
from bearing.io.errors import OptionError
from bearing.io.tabular.cells import CLOCK, DATE, UNIT, VALUE_TYPES, classify_cell, parse_times_of_day

NUMERIC_FIELD = re.compile(r"(?P<name>[^\W\d][^:=,;\t|\d]*?)[\s:=,;|\"]+(?=(?P<value>\d[^;|]*))")
TEXT_FIELD = re.compile(r"\W*(?P<name>[^:=\t]+)[:=\t\s]+?\s*(?P<value>[^\d\s][^\t]*)")
MAX_LINE_LENGTH = 300
UNIT_NAME = re.compile(r"((y|vertical|engineering|eng) )?units?( (label|string))?|yunits?|eu")
START_NAME = re.compile(
    r"((wf|start|trigger|record|recording|acquisition|measurement) ?)?(date|time|datetime|timestamp|start)"
    r"( (and )?(time|stamp))?( utc)?|(recorded|acquired|measured|started|created)( (at|on))?|began|datum|uhrzeit"
)
ABSCISSA_NAME = re.compile(r"(.* )?(x|horizontal|abscissa) ?(axis|dimension|name|unit|values quantity).*|domain")
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
DATE_FORMATS = ("%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y")
EARLIEST_YEAR = 1980
"""An earlier date is the epoch of a clock that was never set."""

# A bare `rate` or `frequency` is excluded, because it is as often the shaft's.
RATE_NAME = re.compile(
    r"\b((sampl(e|es|ing)|samp|scan|acquisition|(output )?data) ?(rate|freq|frequency)|abtast(rate|frequenz)"
    r"|samples per sec(ond)?|fsamp(le)?|srate|odr|采样频?率|(?P<abbreviation>fs|sr))\b"
)
INTERVAL_NAME = re.compile(
    r"\b(delta ?[xt]|dt|time (step|interval)|tinterval|sampl(e|ing) ?(interval|period)"
    r"|(^|(x|wf|time|x values) ?)increment)\b"
)
UNIT_SUFFIX = re.compile(r"\b(in )?(?P<unit>[kmg]?(hz|sps|sa? s)|[mμun]?s(ec)?|(milli|micro|nano)?seconds)$")
QUANTITY = re.compile(r"(?P<number>\d+([.,]\d+)?(e[-+]?\d+)?)([\s\[(]*(?P<unit>[a-zμµ/]+))?", re.IGNORECASE)
EXPRESSION_TAIL = re.compile(r"[ \])]*([-–+*/×·÷~]|\.+) *\(?\d|[,:]?\d|[ \d]*[\^⁻⁰²³⁴-⁹]|\) *[:=]")
"""After a quantity, this shows that the quantity is only a part of the value, as in ``51200 Hz / 4``."""

UNIT_SPELLINGS = {"(?: per |/)ch(annel)?\\b": "", " per ": "/", "kilo": "k", "mega": "M", "hertz": "Hz"}
DIGIT_GROUP_SEPARATOR = re.compile(r"(?<=\d)[^\S\t]?'?(?=\d{3}\b)")
RATE_UNIT = re.compile(r"(?P<prefix>[kmg]?)(hz|sps|(?<=k)sa?|(s|sa|samples?)[/ ]s(ec(ond)?)?)?")
SAMPLES_PER_SECOND = re.compile(r"\d[\s\[(]*[kM]?(SPS|sps|S/s|Sa/s|[Ss]amples/s(ec)?)\b")
"""A value in this unit is a sample rate, whatever its field's name."""

INTERVAL_UNIT = re.compile(r"(?P<prefix>[mμunp]?|milli|micro|nano)s(ec(onds?)?|ek(unden)?)?")
MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
FRACTIONS = {"": 1, "m": 1e-3, "milli": 1e-3, "μ": 1e-6, "u": 1e-6, "micro": 1e-6, "n": 1e-9, "nano": 1e-9, "p": 1e-12}
MAX_ROUNDING_TOLERANCE = 0.05
MIN_PLAUSIBLE_RATE_HZ, MAX_PLAUSIBLE_RATE_HZ = 49.0, 2e6
"""Times without a unit are assumed to be in seconds if that gives a rate in this range."""

MAX_SHAFT_FREQUENCY_HZ = 100
"""Below this, a field named ``fs`` may be the shaft frequency."""

LOW_RATE_AMBIGUITY = "gives {:g} Hz, which may be the shaft speed or in another unit"


@dataclass(frozen=True)
class DeclaredRate:
    """A sample rate from a file's header, metadata or time column.

    Attributes
    ----------
    hertz : float
        The rate.
    source : str
        Describes its origin, for messages.
    tolerance : float
        Its relative uncertainty.
    qualifier : str
        The other words of the field's name, such as ``tacho`` in ``fs_tacho``.
    requires_channel : bool
        The field is a rate only for a channel whose name contains `qualifier`.
    is_authoritative : bool
        ``sample_rate=`` cannot override it.
    is_rounded : bool
        It is the reciprocal of a sampling interval with few digits.
    ambiguity : str
        Why it cannot be used without ``sample_rate=``, or an empty string.
    """

    hertz: float
    source: str
    tolerance: float = 0.01
    qualifier: str = ""
    requires_channel: bool = False
    is_authoritative: bool = False
    is_rounded: bool = False
    ambiguity: str = ""

    def is_close_to(self, hertz: float) -> bool:
        return abs(self.hertz - hertz) <= self.tolerance * hertz

    def __str__(self) -> str:
        return f"{self.source} {self.ambiguity or f'gives {self.hertz:g} Hz'}"


def parse_metadata(rows: Sequence[Sequence[str]]) -> Metadata:
    """Parse the fields in rows of cells. A value is in its name's cell, in the next cell, or in the cell below."""
    metadata = []
    for row, next_row in zip(rows, [*rows[1:], []], strict=False):
        # In a comma-separated file, `rate: 25,600` has been split into two cells.
        line = "\t".join(filter(None, row))[:MAX_LINE_LENGTH]
        line = re.sub(r"[:=] ?\d+\t\d+(\t\d{3}\b)*", lambda match: match[0].replace("\t", ","), line)
        if match := TEXT_FIELD.match(line):
            metadata.append((match["name"], match["value"].strip()))
        fields = [(match["name"], match["value"]) for match in NUMERIC_FIELD.finditer(line)]
        vertical_pairs = zip(row, next_row, strict=False)
        metadata += fields or [(name, cell) for name, cell in vertical_pairs if classify_cell(cell) in VALUE_TYPES]
    return metadata


def find_unit(column: Column, metadata: Metadata) -> str:
    """Find a column's unit in a row of units, else in a name such as ``x (m/s²)`` or ``accel_g``, else in a field."""
    fields = _select_values([*column.metadata, *metadata], UNIT_NAME)
    match = re.search(r"[\[(]([^\[(]+)[\])]$|[_ ](m?g|m?V|[mc]?m/s\S*)$", column.name)
    suffix = match[1] or match[2] if match else ""
    is_unit = suffix and (UNIT.fullmatch(suffix) or "/" in suffix)
    unit = column.unit or (suffix if is_unit else next(iter(fields), ""))
    return re.sub(r"^.*?[\[(](.*)[\])]$", r"\1", unit.strip()).strip("-")


def has_frequency_abscissa(column: Column, metadata: Metadata) -> bool:
    """Test whether the column's metadata, or else the table's, declares a frequency axis."""
    fields = _select_values(column.metadata, ABSCISSA_NAME) or _select_values(metadata, ABSCISSA_NAME)
    return bool(re.search(r"\b(k?hz|freq\w*|orders?|cpm)\b", normalize_name(" ".join(fields))))


def get_start_text(metadata: Metadata) -> str:
    """Join the fields that state a recording's start, unparsed. The result is empty if they contain no date."""
    text = " ".join(_select_values(metadata, START_NAME))
    return text if re.search(rf"{DATE}|{MONTH}", text, re.IGNORECASE) else ""


def parse_start_time(metadata: Metadata) -> datetime | None:
    """Parse a recording's start, if `metadata` has both an unambiguous date and a time of day."""
    if not (text := get_start_text(metadata)):
        return None
    time_of_day, date = re.search(CLOCK, text), _parse_date(text)
    if not (time_of_day and date) or date.year < EARLIEST_YEAR:
        return None
    return date + timedelta(seconds=parse_times_of_day([time_of_day[0]])[0])


def _select_values(metadata: Metadata, name_pattern: re.Pattern[str]) -> list[str]:
    return [str(value) for name, value in metadata if name_pattern.fullmatch(normalize_name(name))]


def _parse_date(text: str) -> datetime | None:
    """Parse the date in `text`, if exactly one order of its fields is valid."""
    match = re.search(DATE, re.sub(rf"({MONTH})[a-z]+", r"\1", text.lower()))
    dates = set()
    for date_format in DATE_FORMATS:
        with suppress(ValueError):
            dates.add(datetime.strptime(re.sub("[/ ]", "-", match[0] if match else ""), date_format))
    return dates.pop() if len(dates) == 1 else None


def validate_sample_rate(sample_rate: Any) -> float:
    """Convert `sample_rate` to a float, and raise `OptionError` unless it is positive and finite."""
    try:
        rate = float(sample_rate)
    except (TypeError, ValueError):
        rate = math.nan
    if isinstance(sample_rate, bool) or not 0 < rate < math.inf:
        raise OptionError("{sample_rate}{} is not a rate. Give a positive number of Hz.", sample_rate)
    return rate


def round_rate(hertz: float) -> float:
    """Round to six significant digits, which removes the error of a reciprocal: 2047.9997 becomes 2048."""
    return float(f"{hertz:.6g}")


def parse_rates(metadata: Metadata, *, is_authoritative: bool = False) -> list[DeclaredRate]:
    """Parse the rates in fields such as ``fs = 25600``, ``Sample rate: 25.6 [kHz]`` or ``Delta_X 0.000039``."""
    rates = (_parse_rate(name, value) for name, value in metadata)
    return [replace(rate, is_authoritative=is_authoritative) for rate in rates if rate]


def _parse_rate(name: str, value: object) -> DeclaredRate | None:
    normalized = normalize_name(name)
    if not RATE_NAME.search(normalized) and SAMPLES_PER_SECOND.search(str(value)):
        normalized = "sample rate"
    if not (keyword := RATE_NAME.search(normalized) or INTERVAL_NAME.search(normalized)):
        return None
    quantity = QUANTITY.match(text := _normalize_quantity(str(value)))
    if not quantity or not 0 < float(number := Decimal(quantity["number"].replace(",", "."))) < math.inf:
        return None

    name_unit = UNIT_SUFFIX.search(normalized[keyword.end() :])
    units = ((quantity["unit"] or "").casefold(), name_unit["unit"] if name_unit else "")
    unit = next((unit for unit in units if unit and (INTERVAL_UNIT.fullmatch(unit) or RATE_UNIT.fullmatch(unit))), "")
    # `Data rate: 115200` is a serial port's.
    is_other_quantity = units[0] in ("rpm", "g", "v", "mv") or (keyword[0].startswith("data") and not unit)
    if is_other_quantity or (keyword.re is INTERVAL_NAME and not INTERVAL_UNIT.fullmatch(unit or "s")):
        return None

    suffix = UNIT_SUFFIX.sub("", normalized[keyword.end() :])
    qualifier = f"{normalized[: keyword.start()]} {suffix}".strip()
    # `fs_tacho` is a rate only if the file has a channel of that name; `FS range` and `Sr No` are not rates.
    requires_channel = len(keyword[0]) == 2 and bool(suffix.strip())
    rate = DeclaredRate(math.nan, f"its field {name.strip()!r}", qualifier=qualifier, requires_channel=requires_channel)
    # A word that is not a unit may only start the next cell or the next field.
    has_unknown_unit = units[0] not in ("", unit) and not re.match(r"[\d.,eE+-]+( *\t| +[A-Za-z ]+[:=])", text)
    if has_unknown_unit or EXPRESSION_TAIL.match(text, quantity.end()):
        return replace(rate, ambiguity=f"is {str(value).strip()[:40]!r}, which is not a plain number and unit")
    if keyword.re is RATE_NAME and (rate_unit := RATE_UNIT.fullmatch(unit)):
        is_grouped = isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}(,\d{3}|\.\d00)", quantity["number"])
        hertz = float(number * MULTIPLES[rate_unit["prefix"] or ("k" if is_grouped else "")])
        is_ambiguous = hertz < MAX_SHAFT_FREQUENCY_HZ and bool(keyword["abbreviation"] or (hertz % 1 and not unit))
        return replace(rate, hertz=hertz, ambiguity=LOW_RATE_AMBIGUITY.format(hertz) if is_ambiguous else "")
    if number == 1 and not unit:  # LabVIEW's default for a signal without timing.
        return None
    interval_unit = INTERVAL_UNIT.fullmatch(unit)
    hertz = round_rate(1 / (float(number) * FRACTIONS[interval_unit["prefix"] if interval_unit else ""]))
    tolerance = min(max(0.5 * 10.0 ** int(number.as_tuple().exponent) / float(number), 0.01), MAX_ROUNDING_TOLERANCE)
    ambiguity = LOW_RATE_AMBIGUITY.format(hertz) if hertz < MIN_PLAUSIBLE_RATE_HZ and not unit else ""
    return replace(rate, hertz=hertz, tolerance=tolerance, is_rounded=True, ambiguity=ambiguity)


def _normalize_quantity(text: str) -> str:
    """Remove unambiguous digit grouping, and abbreviate the unit."""
    for pattern, replacement in UNIT_SPELLINGS.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    text = DIGIT_GROUP_SEPARATOR.sub("", text.strip())
    return text.replace(grouped[1], "") if (grouped := re.match(r"\d{1,3}([.,])\d{3}[.,]\d", text)) else text


def resolve_rate(
    rates: Sequence[DeclaredRate], sample_rate: float | None, *, has_time_column: bool = False
) -> tuple[DeclaredRate, tuple[str, ...]]:
    """Select the sample rate of a channel.

    Parameters
    ----------
    rates : sequence of DeclaredRate
        The file's rates for the channel, which must agree unless `sample_rate` is given.
    sample_rate : float or None
        The user's rate in Hz. It may select one of `rates`, or override them if none is authoritative.
    has_time_column : bool, default False
        Whether one of `rates` comes from a time column, which changes the advice in an error.

    Returns
    -------
    rate : DeclaredRate
    notes : tuple of str
        Reports an override.
    """
    summary = " and ".join(dict.fromkeys(map(str, rates)))
    if sample_rate is not None:
        has_conflict = bool(rates) and not any(rate.is_close_to(sample_rate) for rate in rates)
        if has_conflict and any(rate.is_authoritative and not rate.ambiguity for rate in rates):
            advice = "or add {time_column}none if the column is wrong." if has_time_column else "or correct the file."
            template = "{sample_rate}{:g} conflicts with the file: {}. Omit {sample_rate}, " + advice
            raise OptionError(template, sample_rate, summary)
        notes = (f"Used the given sample rate, {sample_rate:g} Hz, although {summary}.",) if has_conflict else ()
        return DeclaredRate(sample_rate, "the given sample rate"), notes
    if not (unambiguous := [rate for rate in rates if not rate.ambiguity]):
        raise OptionError("{}. Give {sample_rate} in Hz.", summary or "no sample rate or time column was found in it")
    selected = min(unambiguous, key=lambda rate: rate.is_rounded)
    if not all(rate.is_close_to(selected.hertz) or selected.is_close_to(rate.hertz) for rate in unambiguous):
        raise OptionError("its sample rates conflict: {}. Give the correct one as {sample_rate}.", summary)
    return selected, ()
