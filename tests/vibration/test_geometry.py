from dataclasses import astuple

import pytest

from bearing.utils.errors import InputError
from bearing.vibration.geometry import BEARINGS, parse_fault_orders

GEOMETRY_6205 = {"balls": 9, "ball_diameter": 0.3126, "pitch_diameter": 1.537}
ORDERS_6205 = {"orders_inner": 5.4152, "orders_outer": 3.5848, "orders_ball": 2.3567}


@pytest.mark.parametrize(
    "columns",
    [
        GEOMETRY_6205,
        ORDERS_6205,
        {name: str(value) for name, value in ORDERS_6205.items()},
        {"bearing": 6205},
        {"bearing": 6205.0},
        {"bearing": "SKF 6205-2RS"},
        {"bearing": "6205zz/C3", "balls": None, "orders_inner": "", "orders_outer": float("nan")},
        {"bearing": "pump, drive end", **GEOMETRY_6205},
        {"bearing": 6205, **GEOMETRY_6205, **ORDERS_6205},
    ],
)
def test_all_descriptions_of_6205_give_its_orders(columns):
    assert astuple(parse_fault_orders(columns)) == pytest.approx((5.4152, 3.5848, 2.3567, 0.3983), abs=1e-3)


def test_contact_angle_is_in_degrees():
    orders = parse_fault_orders({"balls": 10, "ball_diameter": 2, "pitch_diameter": 10, "contact_angle": 60})
    assert astuple(orders) == pytest.approx((5.5, 4.5, 2.475, 0.45))


@pytest.mark.parametrize("designation", BEARINGS)
def test_catalogue_orders_pass_validation(designation):
    assert parse_fault_orders(BEARINGS[designation].to_columns()) == BEARINGS[designation]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "bearing=6205"),
        ({"bearing": 6310}, "6310 is not in the table.*pitch_diameter"),
        ({"bearing": 62052}, "not in the table"),
        ({"bearing": "NU6205"}, "not in the table"),
        ({"orders_inner": 5.4}, "also give orders.outer and orders.ball"),
        ({"bearing": 6205, "contact_angle": 15}, "also give balls"),
        ({"bearing": 6203, **ORDERS_6205}, "conflict"),
        (ORDERS_6205 | {"orders_inner": 162}, "not hertz"),
        (ORDERS_6205 | {"orders_inner": 3.5848, "orders_outer": 5.4152}, "swapped"),
        (ORDERS_6205 | {"orders_ball": 4.7134}, "try orders.ball=2.3567"),
        (ORDERS_6205 | {"orders_cage": 0.1}, "orders.cage"),
        (ORDERS_6205 | {"orders_ball": "fast"}, "must be a number"),
        (GEOMETRY_6205 | {"balls": 8.5}, "whole number"),
        (GEOMETRY_6205 | {"ball_diameter": 7.94}, "one unit"),
        (GEOMETRY_6205 | {"pitch_diameter": 39.04}, "one unit"),
        (GEOMETRY_6205 | {"pitch_diameter": 0}, "above zero"),
        (GEOMETRY_6205 | {"contact_angle": 120}, "degrees"),
    ],
)
def test_invalid_description_error_names_the_cause(columns, message):
    with pytest.raises(InputError, match=message):
        parse_fault_orders(columns)
