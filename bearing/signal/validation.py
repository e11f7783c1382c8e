"""Argument validation for the signal functions. The kernels do no checks of their own."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bearing.utils.errors import InputError


def as_windows(
    values: ArrayLike, *, name: str = "windows", allow_1d: bool = False, check_finite: bool = True
) -> np.ndarray:
    """Validate and convert an array of windows.

    Parameters
    ----------
    values : array_like of shape (n, samples)
        Real numbers.
    name : str
        The parameter name for error messages.
    allow_1d : bool
        Whether a 1-D array is accepted as one window.
    check_finite : bool
        Whether NaN and infinite values raise `InputError`.

    Returns
    -------
    ndarray of shape (n, samples)
        Contiguous and read-only. float32 for floats of up to 32 bits, otherwise float64.
    """
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be rows of numbers, all of one length: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if allow_1d and array.ndim == 1:
        array = array[None]
    if array.ndim != 2:
        hint = f" For a single row, pass {name}[None]." if array.ndim == 1 else ""
        raise InputError(f"{name} must have two dimensions, but its shape is {array.shape}.{hint}")
    if array.shape[1] == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}.")
    is_single_precision = array.dtype.kind == "f" and array.itemsize <= 4
    array = np.ascontiguousarray(array, np.float32 if is_single_precision else np.float64).view()
    # Numba compiles writable and read-only arrays separately; this way it compiles one signature.
    array.setflags(write=False)
    if check_finite:
        require_finite(array, name=name)
    return array


def as_window_pair(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Validate the (n, samples) windows of two channels, and convert them to one dtype."""
    first, second = as_windows(first, name="first"), as_windows(second, name="second")
    if first.shape != second.shape:
        raise InputError(f"first and second must have the same shape, not {first.shape} and {second.shape}.")
    if first.dtype != second.dtype:
        return as_windows(first.astype(np.float64)), as_windows(second.astype(np.float64))
    return first, second


def require_finite(windows: np.ndarray, *, name: str = "windows") -> None:
    """Raise `InputError` with the index of the first NaN or infinite value in 2-D `windows`."""
    finite = np.isfinite(windows)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise InputError(f"{name}[{row}, {column}] is {windows[row, column]}; NaN and infinite values are not allowed.")


def drop_constant_windows(windows: np.ndarray, *, quantity: str) -> np.ndarray:
    """Return the windows that are not constant. If there are none, raise `InputError` naming `quantity`."""
    if len(windows) == 0:
        raise InputError(f"There are no windows to find {quantity} from: the shape is {windows.shape}.")
    varies = windows.max(axis=1) > windows.min(axis=1)
    if not varies.any():
        raise InputError(f"The signal is constant at {windows[0, 0]:g}, so {quantity} is undefined.")
    return windows if varies.all() else as_windows(windows[varies], check_finite=False)


def as_integer(value: Any, *, name: str, minimum: int = 1) -> int:
    """Validate that the parameter `name` is an integer of at least `minimum`."""
    try:
        integer = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r}.") from None
    if integer < minimum:
        raise InputError(f"{name} must be at least {minimum}, not {integer}.")
    return integer


def as_positive_integers(values: Any, *, name: str) -> tuple[int, ...]:
    """Validate that the parameter `name` is a non-empty sequence of positive integers."""
    try:
        integers = tuple(map(operator.index, values))
    except TypeError:
        integers = ()
    if not integers or min(integers) < 1:
        raise InputError(f"{name} must be a list of positive integers, not {values!r}.")
    return integers


def as_shape(shape: Sequence[int]) -> tuple[int, int]:
    """Validate that `shape` is a positive (height, width)."""
    sides = as_positive_integers(shape, name="shape")
    if len(sides) != 2:
        raise InputError(f"shape must be (height, width), not {shape!r}.")
    return sides[0], sides[1]


def as_thresholds(threshold: ArrayLike, dtype: np.dtype, *, count: int | None = None) -> np.ndarray:
    """Validate non-negative thresholds and return a 1-D array, broadcast to `count` windows if that is given."""
    if count is not None and isinstance(threshold, float) and threshold >= 0:
        # Fast path: the checks below take longer than a small batch of plots.
        thresholds = np.empty(count, dtype)
        thresholds.fill(threshold)
        return thresholds
    try:
        thresholds = np.array(threshold, dtype, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"threshold must be a number or a 1-D array, not {threshold!r}.") from None
    if thresholds.ndim != 1 or (count is not None and len(thresholds) not in (1, count)):
        expected = "a 1-D array" if count is None else f"one for each of the {count} windows"
        raise InputError(f"threshold must be a number or {expected}, but its shape is {thresholds.shape}.")
    if len(thresholds) and not thresholds.min() >= 0:
        raise InputError(f"threshold must be zero or more, not {thresholds.min():g}.")
    return thresholds if count is None or count == len(thresholds) else thresholds.repeat(count)
