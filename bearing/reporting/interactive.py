"""Embed BokehJS and compressed curves in a page, so that it is one file that works offline."""

import base64
import gzip
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bearing.inference.evidence import Evidence, Trace
from bearing.reporting.page import write_page

BOKEH_SCRIPTS = ("bokeh.min.js", "bokeh-api.min.js")
CURSOR_NAMES = {"inner": "BPFI", "outer": "BPFO", "ball": "2×BSF"}
REDUCED_LINE_COUNT, REDUCED_POINT_COUNT = 640, 128
"""The lengths of the spectra and of the waveforms, for recordings that are not stored at full resolution."""


def write_interactive_page(path: Path, template: str, data: Any, **values: Any) -> None:
    """Write a page whose template extends `interactive.html`. Its script receives `data`, with NaN as null."""
    # Only BokehJS is used, and importing the package would cost more than the rest of the page.
    scripts = [distribution("bokeh").locate_file(f"bokeh/server/static/js/{name}") for name in BOKEH_SCRIPTS]
    library = "\n".join(script.read_text(encoding="utf-8") for script in scripts)
    payload = base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode()
    write_page(path, template, library=library, payload=payload, **values)


def encode_trace(trace: Trace, *, exponent: int = 1) -> dict[str, Any]:
    """Quantise a trace to 8 bits, for `decodeTrace` in `plots.js`. An `exponent` of 2 resolves small values better."""
    low, high = float(trace.values.min()), float(trace.values.max())
    levels = ((trace.values - low) / (high - low or 1)) ** (1 / exponent)
    codes = np.rint(255 * levels).astype(np.uint8).tobytes()
    axis = {"start": float(trace.start), "step": float(trace.step)}
    return {"codes": codes, "low": low, "high": high, "exponent": exponent, **axis}


def encode_evidence(evidence: Evidence, *, unit: str, fault: str | None, is_reduced: bool = False) -> dict[str, Any]:
    """Encode one channel's curves and cursors, for `showEvidence` in `plots.js`.

    Parameters
    ----------
    evidence : Evidence
    unit : str
        The unit of the waveform.
    fault : str or None
        The fault that was found. Only its cursors are drawn as evidence.
    is_reduced : bool, default False
        Lower the resolution, and omit the waveform's samples.
    """

    def encode_curve(
        trace: Trace, reduced_count: int, reduce: np.ufunc = np.maximum, exponent: int = 1
    ) -> dict[str, Any]:
        return encode_trace(trace.decimate(reduced_count, reduce) if is_reduced else trace, exponent=exponent)

    envelope, cursors = evidence.envelope, []
    if orders := evidence.orders:
        for name, symbol in CURSOR_NAMES.items():
            cursor = {"name": symbol, "order": orders.get_fault_order(name), "isFound": name == fault}
            measured_hz = envelope.fault_hz if envelope and name == fault else None
            cursors.append(cursor | {"spacing": orders.get_modulation_order(name), "measuredHz": measured_hz})
        cursors.append({"name": "FTF", "order": orders.cage, "isFound": fault == "cage"})
    return {
        "unit": unit,
        "rpm": evidence.rpm,
        "cursors": cursors,
        "minima": encode_curve(evidence.minima, REDUCED_POINT_COUNT, np.minimum),
        "maxima": encode_curve(evidence.maxima, REDUCED_POINT_COUNT),
        "excerpt": None if is_reduced else encode_trace(evidence.excerpt),
        "velocity": evidence.velocity and encode_curve(evidence.velocity, REDUCED_LINE_COUNT, exponent=2),
        "isCalibrated": evidence.is_calibrated,
        "envelope": envelope
        and {
            "spectrum": encode_curve(envelope.spectrum, REDUCED_LINE_COUNT),
            "waveform": encode_curve(envelope.waveform, REDUCED_POINT_COUNT),
            "band": envelope.band_hz,
            "rpm": envelope.rpm,
        },
    }
