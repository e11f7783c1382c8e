"""Order images of the envelope spectrum, aligned to each recording's speed and bearing."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bearing.config.transforms import EnvelopeConfig
from bearing.transforms.base import ImageMaker, restrict_to_channels
from bearing.transforms.windowing import require_rpm
from bearing.vibration.candidates import FamilySearch, compute_table_orders
from bearing.vibration.geometry import FaultOrders, parse_fault_orders
from bearing.vibration.interference import remove_spikes
from bearing.vibration.order_image import (
    WindowSpectra,
    compute_order_images,
    compute_pixel_orders,
    compute_window_spectra,
)
from bearing.vibration.order_layout import NOMINAL_SPEED_LAYOUT, SPEED_SEARCH_LAYOUT


class BearingAwareTransform(ImageMaker):
    """A transform whose context holds the recording's speed and its bearing's fault orders."""

    accepts_any_length = True
    requires_bearing = True

    def context(self, sample_rate: float, columns: Mapping[str, Any]) -> dict[str, Any]:
        return {"sample_rate": sample_rate, "rpm": require_rpm(columns), "orders": asdict(parse_fault_orders(columns))}


class EnvelopeTransform(EnvelopeConfig, BearingAwareTransform):
    """The transform of `image=envelope`. See `bearing.vibration.order_layout` and `candidates` for its images."""

    @property
    def levels(self) -> list[int]:
        return [1 if self.candidates else 255]

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        orders = FaultOrders(**context["orders"])
        if self.candidates:
            machine = {"sample_rate": context["sample_rate"], "rpm": context["rpm"], "orders": orders}
            searches = (FamilySearch(self.compute_spectra(window, **machine)) for window in windows)
            return np.array([search.find_candidates(orders).table for search in searches])
        return compute_order_images(
            windows,
            sample_rate=context["sample_rate"],
            rpm=context["rpm"],
            orders=orders,
            search_speed=self.search_speed,
            follow_speed=self.follow_speed,
        )

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        if self.candidates:
            return {"envelope_order": compute_table_orders(FaultOrders(**context["orders"])).round(2)}
        layout = SPEED_SEARCH_LAYOUT if self.search_speed else NOMINAL_SPEED_LAYOUT
        orders = compute_pixel_orders(FaultOrders(**context["orders"]), layout).round(2)
        return {
            "envelope_order": restrict_to_channels(orders, range(shape[0] - 1), shape[0]),
            "order": restrict_to_channels(orders, [shape[0] - 1], shape[0]),
        }

    def compute_spectra(self, window: np.ndarray, **machine: Any) -> WindowSpectra:
        """Compute the spectra behind a window's image. `machine` has keywords of `compute_window_spectra`."""
        layout = SPEED_SEARCH_LAYOUT if self.search_speed else NOMINAL_SPEED_LAYOUT
        cleaned = remove_spikes(window, machine["sample_rate"]) if self.candidates else window
        spectra = compute_window_spectra(cleaned, layout=layout, follow_speed=self.follow_speed, **machine)
        return spectra if cleaned is window else replace(spectra, has_interference=True)
