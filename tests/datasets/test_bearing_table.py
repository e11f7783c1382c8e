"""The table that `bearings=` names."""

import numpy as np
import pytest

import bearing
from bearing.datasets.bearing_table import resolve_fault_orders
from bearing.utils.errors import InputError
from bearing.vibration.geometry import compute_fault_orders

CLEAN = "bearing,balls,ball_diameter,pitch_diameter,contact_angle\nPump DE,9,7.94,39.04,30\n"
ORDERS = compute_fault_orders(9, 7.94, 39.04, 30)
GBK = CLEAN.replace("Pump DE", "水泵驱动端").encode("gbk")


@pytest.fixture
def table(tmp_path):
    return tmp_path / "ours.csv"


@pytest.fixture
def look_up_orders(table):
    def look_up_orders(text, bearing="pump-de", **settings):
        table.write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve_fault_orders({"bearings": table, "bearing": bearing, **settings})

    return look_up_orders


VARIANTS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "a unit for the angle alone": CLEAN.replace("contact_angle", "Contact angle (°)"),
    "data sheet headers": "Designation,No. of balls,Ball diameter (mm),Pitch diameter [mm],Contact angle (deg)\n"
    "Pump DE,9,7.94,39.04,30\n",
    "a row of units": CLEAN.replace("Pump DE", ",,mm,mm,°\nPump DE"),
    "units in cells": CLEAN.replace("7.94,39.04,30", "7.94 mm,39.04mm,30°"),
    "inches beside millimetres": CLEAN.replace("ball_diameter", "Ball diameter (in)").replace("7.94", "0.3125984"),
    "another row left unfilled": CLEAN + "Fan NDE,,,,\n",
    "a row listed twice": CLEAN + "pump de,9,7.94,39.04,30\n",
    "BPFI, BPFO and BSF": f"Bearing,BPFI,BPFO,BSF\nPump DE,{ORDERS.inner},{ORDERS.outer},{ORDERS.ball}\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variant_gives_same_orders(look_up_orders, variant):
    assert look_up_orders(VARIANTS[variant]).to_columns() == pytest.approx(ORDERS.to_columns())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("Pump", "Fan"), "pump-de is not in the table, which has 'Fan DE'"),
        (CLEAN + "pump de,8,7.94,39.04,30\n", "described twice"),
        (CLEAN.replace("9,7.94,39.04,30", ",,,"), "neither geometry"),
        (CLEAN.replace("contact_angle", "Angle of contact"), "may be the contact angle"),
        (CLEAN.replace("7.94", "tbd"), "row 2: ball_diameter is 'tbd'"),
        (GBK, "garbled.*encoding="),
    ],
)
def test_error_names_table_and_cause(look_up_orders, text, cause):
    with pytest.raises(InputError, match=rf"ours\.csv.*{cause}"):
        look_up_orders(text)


def test_bearing_absent_from_table_falls_back_to_catalogue(look_up_orders):
    assert look_up_orders(CLEAN, bearing=6205).outer == 3.5848


def test_diagnose_passes_encoding_to_table(table):
    table.write_bytes(GBK)
    samples = np.random.default_rng(0).normal(size=24_000)
    settings = {"bearings": table, "bearing": "水泵驱动端", "encoding": "gbk"}
    assert bearing.load().diagnose(samples, sample_rate=12_000, rpm=1800, **settings).orders == ORDERS
