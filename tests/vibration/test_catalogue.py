import pytest

from bearing.vibration.catalogue import estimate_geometry
from bearing.vibration.geometry import BEARINGS


@pytest.mark.parametrize("designation", BEARINGS)
def test_most_probable_geometry_matches_published_orders(designation):
    estimate, expected = estimate_geometry(designation), BEARINGS[designation]
    assert (estimate.orders[0].inner, estimate.orders[0].outer) == pytest.approx(
        (expected.inner, expected.outer), rel=0.015
    )
    assert sum(estimate.probabilities) == pytest.approx(1)


@pytest.mark.parametrize(
    ("designation", "type_name"),
    [
        (6309, "deep groove ball"),
        ("SKF 6309-2Z/C3", "deep groove ball"),
        ("608ZZ", "deep groove ball"),
        ("ucp 208", "deep groove ball"),
        ("NU 214", "cylindrical roller"),
        ("SKF NJ2210 ECP", "cylindrical roller"),
        ("FAG 22216-E1", "spherical roller"),
        ("32210", "tapered roller"),
        ("7205B", "angular contact ball"),
    ],
)
def test_type_follows_from_designation(designation, type_name):
    assert estimate_geometry(designation).type_name == type_name


@pytest.mark.parametrize("designation", ["pump DE", "51105", "29412", "NU6205", "9999", "", None])
def test_other_text_has_no_estimate(designation):
    assert estimate_geometry(designation) is None


@pytest.mark.parametrize("prefix", ["6", "61", "16", "7", "3", "1", "NU", "22", "32"])
def test_every_series_and_bore_is_estimated_or_unknown(prefix):
    estimates = [estimate_geometry(f"{prefix}{series}{code:02}") for series in range(10) for code in range(0, 100, 3)]
    assert all(orders.inner > orders.outer > 1 for estimate in filter(None, estimates) for orders in estimate.orders)
