"""Candidate harmonic families of a window, and the table that describes them to a network.

A candidate is a fundamental frequency with a shaft speed. Each component of the bearing gets the candidates that fit
its fault frequency best. The remaining ones are found without the geometry: the shaft's own harmonics, and the
strongest non-synchronous families. Frequencies are in orders of the nominal speed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bearing.vibration.demodulation import (
    RAW_SPECTRUM,
    SEARCH_BANDS,
    UNTREATED_ENVELOPE,
    compute_padded_rfft,
    next_fast_length,
    view_sliding_windows,
)
from bearing.vibration.geometry import FAULTS, FaultOrders
from bearing.vibration.harmonics import (
    SHAFT_HARMONICS,
    SHAFT_WEIGHTS,
    LogOrderSpectrum,
    find_combs,
    get_bin_index,
    take_bin_ranges,
)
from bearing.vibration.order_image import LINE_HARMONICS_HZ, WindowSpectra
from bearing.vibration.order_layout import COLUMN_WIDTH, MAX_SPEED_ERROR_RATIO
from bearing.vibration.thresholds import HARMONIC_THRESHOLDS

COMPONENTS = (*FAULTS, "cage")
"""The order of components in logits and probabilities."""
ROW_COMPONENTS = (0, 0, 0, 1, 1, 1, 2, 2, 2, 3)
"""The index in `COMPONENTS` of each of the table's first rows."""
SHAFT_ROW = len(ROW_COMPONENTS)
"""The row of the shaft's harmonics. The non-synchronous families follow it."""
ROW_COUNT = SHAFT_ROW + 5
BAND_COUNT = len(SEARCH_BANDS) - 1
SPECTRUM_COUNT = BAND_COUNT + 3
"""The equalized envelopes, the untreated envelope, the raw spectrum and the spectrum of the largest impacts."""

PEAK_COMBINATIONS = np.array(
    [(harmonic, 0, 0) for harmonic in (1, 2, 3, 4, 5, 6, 1 / 2, 3 / 2, 5 / 2, 1 / 3, 2 / 3, 4 / 3)]
    + [(harmonic, sideband, 0) for harmonic in (1, 2, 3) for sideband in (-2, -1, 1, 2)]
    + [(harmonic, 0, sideband) for harmonic in (1, 2) for sideband in (-2, -1, 1, 2)]
    + [(0, harmonic, 0) for harmonic in (1, 2, 3, 4, 5, 6, 1 / 2, 3 / 2)]
    + [(0, 0, harmonic) for harmonic in (1, 2, 3, 4, 5, 7)]
    + [(1, -3, 0), (1, 3, 0), (0, 1, -1)]
)
"""The peaks that are read for a candidate, as multiples of its fundamental, its shaft speed and its FTF."""
SPECTRUM_FEATURE_COUNT = len(PEAK_COMBINATIONS) + 25
TABLE_SHAPE = (1, ROW_COUNT, SPECTRUM_COUNT * SPECTRUM_FEATURE_COUNT + 36)

SLIP_RADIUS = 20
"""The search range for slip, in bins of the logarithmic axis: 4% each way."""
_SLIPS = np.abs(np.arange(-SLIP_RADIUS, SLIP_RADIUS + 1)) * COLUMN_WIDTH
SLIP_LOG_PRIOR = np.log(0.7 * np.exp(-_SLIPS / 0.005) + 0.3 * np.exp(-_SLIPS / 0.015))
"""Most bearings slip by under 1%, and a few by more."""
STATED_SPEED_DEVIATIONS, STATED_SPEED_WEIGHTS = np.array([0.004, 0.018, np.inf]), np.array([0.65, 0.28, 0.07])
"""The prior of a stated speed's relative error: it was measured, read from a nameplate, or guessed."""
MIN_SHAFT_SCORE = 3
"""The shaft's harmonics are subtracted before the search for other families if they reach this score."""
MAX_NON_RACE_HARMONIC = 2
"""No race frequency is as low as this harmonic of the shaft, so its peak is wholly the shaft's."""
NEIGHBOUR_GAIN = 3.0
"""A harmonic of the shaft may stand this many times as high above the noise as the higher of its neighbours."""
MEASURED_HARMONICS = np.arange(1, 9)
IMPACT_THRESHOLD = 8
"""Envelope power above this multiple of its median is an impact."""

_HARMONIC_WEIGHTS = (1, 1, 1, 1, 0.7, 0.7)
_FIRST_HARMONICS = np.arange(1, 7)
_HARMONIC_OFFSETS = np.rint(np.log(_FIRST_HARMONICS) / COLUMN_WIDTH).astype(int)
_FINE_STEPS = np.linspace(-1, 1, 9)
_SMEAR_OFFSETS = np.array([0, -4, -2, 2, 4, -12, -9, -6, 6, 9, 12])
_DIVISORS = np.arange(2, 17)
_SUBHARMONICS = np.array([{2: (1, 3, 5, 7), 3: (1, 2, 4, 7)}.get(n, (1, 2, n + 1, n - 1)) for n in _DIVISORS.tolist()])
_KINDS = np.eye(6)[[*ROW_COMPONENTS, 5, 4, 4, 4, 4]]


class Candidates(NamedTuple):
    """The candidates of one window for one geometry. All arrays but `table` have the shape (ROW_COUNT,)."""

    fundamentals: np.ndarray
    shaft_orders: np.ndarray
    log_priors: np.ndarray
    """How plausible each component's candidate is in speed and slip, whatever its peaks. The best possible is 0."""
    table: np.ndarray
    """float32, of shape `TABLE_SHAPE`. Unused rows are zero."""


class FamilySearch:
    """The part of the search that does not depend on the bearing's geometry.

    Attributes
    ----------
    shaft_order : float
        The most probable shaft speed, over the nominal one.
    max_speed_score : float
        How well the shaft's harmonics support the best speed. Noise gives about 1.
    combs : list of HarmonicComb
        The strongest non-synchronous families, in descending strength.
    impulsiveness : float
        The kurtosis of the most impulsive envelope, without its two most impulsive eighths. That of noise is 2.
    """

    def __init__(self, window: WindowSpectra) -> None:
        self.window, spectra = window, window.spectra
        self._candidates: dict[FaultOrders | None, Candidates] = {}
        self._orders = window.log_spectrum.orders
        self._band_statistics = _compute_band_statistics(window)
        self.impulsiveness = float(2 * np.exp(self._band_statistics[:BAND_COUNT, 1].max()))
        band_index = int(self._band_statistics[:BAND_COUNT, :2].sum(axis=1).argmax())
        self._band_statistics[-1] = self._band_statistics[band_index]
        impacts, self._impact_rates = _measure_impacts(window, spectra.envelopes[band_index])
        self._levels = np.concatenate([spectra.levels, impacts])
        self._levels[:, -3:] = 0  # Orders beyond the spectrum are clipped to these points.
        impact_spectrum = LogOrderSpectrum.from_spectra(replace(spectra, levels=impacts))
        self._log_amplitudes = np.concatenate([window.log_spectrum.log_amplitudes, impact_spectrum.log_amplitudes])

        bin_count = len(self._orders)
        self._peaks = np.zeros((SPECTRUM_COUNT - 1, bin_count + 1500), np.float32)
        np.maximum(
            window.log_spectrum.log_amplitudes - HARMONIC_THRESHOLDS.noise_height, 0, out=self._peaks[:, :bin_count]
        )
        sums = np.zeros((BAND_COUNT + 1, bin_count), np.float32)
        for offset, weight in zip(_HARMONIC_OFFSETS, _HARMONIC_WEIGHTS, strict=True):
            sums += weight * self._peaks[:RAW_SPECTRUM, offset : offset + bin_count]
        sums[-1] *= 0.6  # Tones beat in any machine, so the untreated envelope is weaker evidence.
        self._salience = sums.max(axis=0) + 0.05 * self._log_amplitudes[:BAND_COUNT].max(axis=0)

        self._score_speeds()
        best_index = (self._speed_scores + self._speed_log_prior).argmax()
        self.shaft_order = float(self._refine_orders(self._speeds[[best_index]], is_shaft=True)[0])
        residual = window.log_spectrum.log_amplitudes
        self.max_speed_score = float(self._speed_scores.max())
        if self.max_speed_score > MIN_SHAFT_SCORE:
            harmonics = np.maximum(np.rint(self._orders / self.shaft_order), 1).astype(np.intp)
            distances = np.abs(self._orders - self.shaft_order * harmonics)
            heights = NEIGHBOUR_GAIN * self.read_neighbours(np.arange(harmonics[-1] + 1), self.shaft_order)[:-1]
            heights[:, : MAX_NON_RACE_HARMONIC + 1] = 99
            residual = residual - heights[:, harmonics] * (distances < 1 / window.revolutions + 0.003 * self._orders)
        self.combs = find_combs(
            LogOrderSpectrum(residual), revolutions=window.revolutions, shaft_order=self.shaft_order, min_strength=0.5
        )

    def find_candidates(self, orders: FaultOrders | None) -> Candidates:
        """Find and describe the candidates. Without `orders`, the components' rows are unused."""
        if orders not in self._candidates:
            self._candidates[orders] = self._compute_candidates(orders)
        return self._candidates[orders]

    def get_speed_scores(self, shaft_orders: np.ndarray) -> np.ndarray:
        """Get how well the shaft's harmonics support each of these speeds."""
        return self._speed_scores[self._get_speed_indices(shaft_orders)]

    def _get_speed_indices(self, shaft_orders: np.ndarray) -> np.ndarray:
        return np.clip(get_bin_index(shaft_orders) - get_bin_index(self._speeds[0]), 0, len(self._speeds) - 1)

    def _compute_candidates(self, orders: FaultOrders | None) -> Candidates:
        fundamentals, shaft_orders = np.full((2, ROW_COUNT), self.shaft_order)
        fundamentals[SHAFT_ROW + 1 :][: len(self.combs)] = [comb.order for comb in self.combs]
        is_used = np.arange(ROW_COUNT) <= SHAFT_ROW + len(self.combs)
        log_priors = np.zeros(ROW_COUNT)
        if orders:
            fundamentals[:SHAFT_ROW], shaft_orders[:SHAFT_ROW], log_priors[:SHAFT_ROW] = self._search_components(orders)
        else:
            is_used[:SHAFT_ROW] = False
        fundamentals, shaft_orders = self._refine_orders(fundamentals), self._refine_orders(shaft_orders, is_shaft=True)
        nominal_cages = np.where(np.arange(ROW_COUNT) < SHAFT_ROW, orders.cage if orders else 0.4, 0.403)
        cages = self._find_cages(nominal_cages * shaft_orders)
        slips = np.zeros(ROW_COUNT)
        if orders:
            expected = [orders.get_fault_order(COMPONENTS[index]) for index in ROW_COMPONENTS]
            slips[:SHAFT_ROW] = np.log(fundamentals / shaft_orders)[:SHAFT_ROW] - np.log(expected)
        columns = [
            self._read_spectra(fundamentals, shaft_orders, cages),
            _KINDS,
            self._describe_rows(fundamentals, shaft_orders, slips, cages / shaft_orders - nominal_cages),
            np.ones((ROW_COUNT, 1)),
        ]
        table = np.concatenate(columns, axis=1, dtype=np.float32) * is_used[:, None]
        return Candidates(fundamentals, shaft_orders, log_priors, table[None])

    def read_harmonics(self, fundamentals: np.ndarray) -> np.ndarray:
        """Read log(1 + power over the noise floor) of eight harmonics, as (BAND_COUNT, len(fundamentals), 8)."""
        return self._read_peaks(fundamentals[:, None] * MEASURED_HARMONICS)[:BAND_COUNT]

    def read_neighbours(self, harmonics: np.ndarray, fundamentals: np.ndarray | float) -> np.ndarray:
        """Read the higher adjacent harmonic of a family, above the noise, as (spectra, *harmonics.shape).

        Impacts show at adjacent harmonics of the same spectrum. A peak with no such neighbours may be a defect's that
        coincides with a harmonic, or with that of a wrongly estimated speed.
        """
        below, above = (self._read_peaks((harmonics + offset) * fundamentals) for offset in (-1, 1))
        return np.maximum(np.maximum(below, above) - HARMONIC_THRESHOLDS.noise_height, 0)

    def _score_speeds(self) -> None:
        min_scale, max_scale = self.window.scales
        first_index, last_index = get_bin_index([min_scale / 1.01, max_scale * 1.01])
        self._speeds = self._orders[first_index : last_index + 1]
        peaks = take_bin_ranges(self._peaks, get_bin_index(self._speeds[0] * SHAFT_HARMONICS), len(self._speeds))
        scores = SHAFT_WEIGHTS @ (peaks[RAW_SPECTRUM] + peaks[:RAW_SPECTRUM].max(axis=0) / 2)
        self._speed_scores = 0.7 * scores[1:].min(axis=0) + 0.3 * scores.min(axis=0)
        # A single stated speed is usually close to the true one, whereas a range favours none of its speeds.
        is_single_speed = abs(max_scale / min_scale - MAX_SPEED_ERROR_RATIO**2) < 1e-3
        likelihoods = np.exp(-0.5 * (np.log(self._speeds)[:, None] / STATED_SPEED_DEVIATIONS) ** 2)
        self._speed_log_prior = is_single_speed * np.log(likelihoods @ STATED_SPEED_WEIGHTS)

    def _search_components(self, orders: FaultOrders) -> tuple[list[float], np.ndarray, np.ndarray]:
        """Select two candidates for each fault by salience and speed together, and a third mainly by salience."""
        support = np.full(len(self._speeds) + 4 * SLIP_RADIUS, -50.0)
        support[2 * SLIP_RADIUS : -2 * SLIP_RADIUS] = (
            0.7 * np.minimum(self._speed_scores, 7 + 0.3 * self._speed_scores) + self._speed_log_prior
        )
        support_by_slip = view_sliding_windows(support, len(SLIP_LOG_PRIOR)) + SLIP_LOG_PRIOR
        plausibility, positions = support_by_slip.max(axis=1), np.arange(len(support_by_slip))
        speed_indices = support_by_slip.argmax(axis=1) + positions - 2 * SLIP_RADIUS
        fundamentals, selected = [], []
        for component in COMPONENTS:
            order, spacing = orders.get_fault_order(component), orders.get_modulation_order(component)
            first_index = int(get_bin_index(self._speeds[0] * order)) - SLIP_RADIUS
            salience = self._salience.take(first_index + positions, mode="clip")
            if component in ("ball", "inner"):
                related = [order - spacing, order + spacing, 2 * order - spacing, 2 * order + spacing]
                related += [spacing, 2 * spacing, 3 * spacing] if component == "ball" else []
                offsets = np.rint(np.log(np.abs(related) / order + 1e-3) / COLUMN_WIDTH).astype(int)
                peaks = take_bin_ranges(self._peaks[:BAND_COUNT], np.maximum(first_index + offsets, 0), len(positions))
                salience += 0.5 * peaks.sum(axis=1).max(axis=0)
            radius = max(2, int(0.7 / (self.window.revolutions * order * COLUMN_WIDTH)))
            for weight in (1,) if component == "cage" else (1, 1, 0.25):
                index = int((salience + weight * plausibility).argmax())
                salience[max(index - radius, 0) : index + radius + 1] = -99
                fundamentals.append(self._orders[0] * np.exp(COLUMN_WIDTH * (first_index + index)))
                selected.append(index)
        speeds = self._speeds.take(speed_indices[selected], mode="clip")
        return fundamentals, speeds, plausibility[selected] - plausibility.max()

    def _find_cages(self, nominal_cages: np.ndarray) -> np.ndarray:
        """Search for each row's FTF: within 2% if the geometry gives it, and otherwise within 14%."""
        distances = np.abs(offsets := np.arange(-71, 72))
        salience = self._salience.take(get_bin_index(nominal_cages)[:, None] + offsets, mode="clip")
        salience[:SHAFT_ROW] -= np.where(distances > 10, 99, 0.02 * distances)
        return self._refine_orders(nominal_cages * np.exp(COLUMN_WIDTH * offsets[salience.argmax(axis=1)]))

    def _refine_orders(self, fundamentals: np.ndarray, *, is_shaft: bool = False) -> np.ndarray:
        """Move each fundamental by up to one logarithmic bin, to where its harmonics are highest."""
        grid = fundamentals[:, None] * (1 + COLUMN_WIDTH * _FINE_STEPS)
        indices = np.rint(grid * (_FIRST_HARMONICS[:, None, None] / self.window.spectra.step)).astype(np.intp)
        levels = self._levels[: -1 if is_shaft else BAND_COUNT].take(indices, axis=1, mode="clip")
        sums = np.maximum(np.log1p(levels) - 1, 0).sum(axis=1)
        scores = sums[RAW_SPECTRUM] + sums[:RAW_SPECTRUM].max(axis=0) / 2 if is_shaft else sums.max(axis=0)
        return grid[np.arange(len(grid)), (scores - 0.01 * np.abs(_FINE_STEPS)).argmax(axis=1)]

    def _read_peaks(self, orders: np.ndarray) -> np.ndarray:
        indices = np.rint(orders / self.window.spectra.step).astype(np.intp)
        below, center, above = (self._levels.take(indices + offset, axis=1, mode="clip") for offset in (-1, 0, 1))
        return np.log1p((np.maximum(np.maximum(below, above), center) + center) / 2)

    def _read_spectra(self, fundamentals: np.ndarray, shaft_orders: np.ndarray, cages: np.ndarray) -> np.ndarray:
        """Read each candidate's peaks in each spectrum, as (ROW_COUNT, SPECTRUM_COUNT * SPECTRUM_FEATURE_COUNT)."""
        fundamental, shaft = fundamentals[:, None], shaft_orders[:, None]
        nearest_harmonics = np.maximum(np.rint(fundamental / shaft * [1, 2, 3]), 1)
        nearest = nearest_harmonics[:, :1]
        divisor = np.maximum(nearest, 2)
        orders = [
            np.abs(np.stack([fundamentals, shaft_orders, cages], axis=1) @ PEAK_COMBINATIONS.T),
            nearest_harmonics * shaft,
            # Where other harmonics would be, if the fundamental were a harmonic of a slightly different shaft speed.
            fundamental / divisor * ([1, 2, -1, 1] + divisor * [0, 0, 1, 1]),
            np.abs(fundamental - nearest * shaft),
        ]
        # Slip smears a harmonic, so it is also read over 0.3% and 1.6%, and beside that.
        indices = get_bin_index(fundamental * [1, 2, 3, 4])[..., None] + _SMEAR_OFFSETS
        smeared = self._log_amplitudes.take(indices, axis=1, mode="clip")
        # The strongest slower family, such as a belt's, that has the fundamental as a harmonic.
        slower = fundamental / _DIVISORS
        subharmonics = self._log_amplitudes.take(get_bin_index(slower[..., None] * _SUBHARMONICS), axis=1, mode="clip")
        subharmonics = subharmonics.sum(axis=-1) / 4 * ((slower > 0.17 * shaft) & (nearest != _DIVISORS))
        peaks = [
            self._read_peaks(np.concatenate(orders, axis=1)),
            smeared[..., 0],
            smeared[..., :5].sum(axis=-1) / 5,
            smeared[..., 5:].sum(axis=-1) / 6,
            subharmonics.max(axis=-1, keepdims=True),
        ]
        statistics = np.repeat(self._band_statistics[:, None], ROW_COUNT, axis=1)
        features = np.concatenate([(np.concatenate(peaks, axis=-1) - 0.7) / 2, statistics], axis=-1)
        return features.transpose(1, 0, 2).reshape(ROW_COUNT, -1)

    def _describe_rows(
        self, fundamentals: np.ndarray, shaft_orders: np.ndarray, slips: np.ndarray, cage_errors: np.ndarray
    ) -> np.ndarray:
        """Compute the features that do not belong to one spectrum, each scaled to about ±1."""
        window = self.window
        orders, frequencies_hz = fundamentals / shaft_orders, fundamentals * window.rpm / 60
        offsets = orders - np.maximum(np.rint(orders), 1)
        line_distances = np.abs(frequencies_hz[:, None] / LINE_HARMONICS_HZ - 1).min(axis=1)
        synchronous_speeds = np.array([1500, 1800, 3000, 3600, 6000, 7200]) / window.rpm
        hum_distances = np.abs(shaft_orders[:, None] / synchronous_speeds - 1).min(axis=1)
        speed_indices = self._get_speed_indices(shaft_orders)
        speed_scores = self._speed_scores[speed_indices]
        alternative_score = self._speed_scores[np.abs(np.log(self._speeds / self.shaft_order)) > 0.035].max(initial=0)
        salience = self._salience.take(get_bin_index(fundamentals), mode="clip") / 10
        distances = [slips / 0.006, (orders - 0.41) / 0.06, offsets * window.revolutions / 1.5]
        distances += [offsets / orders / 0.004, offsets / orders / 0.02]
        distances += [line_distances / 0.001, line_distances / 0.005, hum_distances / 0.003]
        features = [
            *np.exp(-np.abs(distances)),
            np.log(orders),
            np.minimum(orders, 3) / 3,
            np.log(frequencies_hz / 100) / 2,
            50 * slips,
            20 * cage_errors,
            np.clip(10 * offsets, -1, 1),
            self._speed_log_prior[speed_indices] / 2,
            np.minimum(10 * np.abs(np.log(shaft_orders)), 2),
            np.log1p(speed_scores) / 2,
            np.log1p(self._speed_scores.max() - speed_scores) / 2,
            np.arcsinh(speed_scores - alternative_score) / 2,
            np.log(window.revolutions * shaft_orders / 50),
            salience,
            *self._relate_to_families(fundamentals, shaft_orders, salience),
        ]
        shared = [np.log(window.scales[1] / window.scales[0]), *self._impact_rates]
        return np.concatenate([np.array(features).T, np.tile(shared, (ROW_COUNT, 1))], axis=1)

    def _relate_to_families(
        self, fundamentals: np.ndarray, shaft_orders: np.ndarray, salience: np.ndarray
    ) -> np.ndarray:
        """Find the salience of the families of which each row is the fundamental, a harmonic, a sideband, or none."""
        rows = slice(SHAFT_ROW + 1, SHAFT_ROW + 1 + len(self.combs))
        families, fundamental, shaft = fundamentals[rows], fundamentals[:, None], shaft_orders[:, None]
        tolerance = 1 / self.window.revolutions + 0.002 * fundamental
        harmonics = np.rint(fundamental / families)
        is_multiple = np.abs(fundamental - harmonics * families) < tolerance
        distances = np.abs([fundamental - families, fundamental - 2 * families]) / shaft
        is_sideband = (np.abs(distances - np.clip(np.rint(distances), 1, 3)) * shaft < tolerance).any(axis=0)
        relations = [is_multiple & (harmonics == 1), is_multiple & (harmonics > 1), is_sideband]
        return (np.array([*relations, ~(is_multiple | is_sideband)]) * salience[rows]).max(axis=-1, initial=0)


def compute_table_orders(orders: FaultOrders) -> np.ndarray:
    """Compute the nominal order of each envelope peak in the components' rows, as `TABLE_SHAPE`. The rest is NaN."""
    peak_orders = np.full((SHAFT_ROW, SPECTRUM_COUNT, SPECTRUM_FEATURE_COUNT), np.nan)
    for row, index in enumerate(ROW_COMPONENTS):
        order = orders.get_fault_order(COMPONENTS[index])
        peak_orders[row, :, : len(PEAK_COMBINATIONS)] = np.abs(PEAK_COMBINATIONS @ [order, 1, orders.cage])
        peak_orders[row, :, -17:-5] = order * np.tile([1, 2, 3, 4], 3)  # The smeared harmonics.
    peak_orders[:, BAND_COUNT + 1] = np.nan  # The raw spectrum is no envelope.
    table = np.full(TABLE_SHAPE, np.nan)
    table[0, :SHAFT_ROW, : peak_orders[0].size] = peak_orders.reshape(SHAFT_ROW, -1)
    return table


def _compute_band_statistics(window: WindowSpectra) -> np.ndarray:
    """Compute each spectrum's log kurtosis (whole, and of a high and a low eighth) and its band's relative level."""
    spectra, statistics = window.spectra, np.zeros((SPECTRUM_COUNT, 4), np.float32)
    for index, (envelope, band) in enumerate(zip(spectra.envelopes, SEARCH_BANDS, strict=False)):
        eighths = envelope[: len(envelope) // 8 * 8].reshape(8, -1)
        kurtosis = np.sort(eighths.shape[1] * np.vecdot(eighths, eighths) / eighths.sum(axis=1) ** 2)
        floor = spectra.floor[int(band.low * len(spectra.floor)) : int(band.high * len(spectra.floor)) : 16]
        statistics[index] = spectra.kurtosis[index] / 2, kurtosis[-3] / 2, kurtosis[2] / 2, floor.sum() / len(floor)
    statistics[:BAND_COUNT] = np.log(statistics[:BAND_COUNT])
    statistics[:BAND_COUNT, 3] = (statistics[:BAND_COUNT, 3] - statistics[:BAND_COUNT, 3].max()) / 3
    statistics[BAND_COUNT, 0] = np.log(spectra.kurtosis[UNTREATED_ENVELOPE] / 2)
    return statistics


def _measure_impacts(window: WindowSpectra, envelope: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Compute the spectrum of an envelope's largest peaks, as (1, points), and their log rates at three heights."""
    cell_count = min(len(envelope), int(48 * window.revolutions))
    ranked = np.sort(envelope[:: 1 + len(envelope) // 1000])
    peaks = np.maximum.reduceat(envelope, np.arange(cell_count) * len(envelope) // cell_count)
    peaks /= ranked[len(ranked) // 2] + np.float32(1e-9)
    impacts = np.sqrt(np.maximum(peaks - IMPACT_THRESHOLD, 0))
    exact_length = cell_count / window.revolutions / window.spectra.step
    length = next_fast_length(round(exact_length))
    power = np.abs(compute_padded_rfft(impacts - impacts.mean(), length)) ** 2 / (impacts @ impacts + 20)
    power[-1] = 0
    indices = np.rint(np.arange(window.spectra.levels.shape[1]) * (length / exact_length)).astype(np.intp)
    quarters = np.maximum.reduceat(peaks, np.arange(0, cell_count, max(1, int(cell_count / window.revolutions / 4))))
    rates = [np.log1p(40 * np.count_nonzero(quarters > height) / len(quarters)) / 2 for height in (20, 50, 150)]
    return power.take(indices, mode="clip")[None], rates
