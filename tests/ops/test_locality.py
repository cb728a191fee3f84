import pytest

from ops import locality


@pytest.mark.parametrize(("order", "dimensions"), [(1, 2), (3, 2), (2, 3), (4, 3)])
def test_segments_match_equation_3(order, dimensions):
    side = 2**order
    cell_count = side**dimensions
    step_count = dimensions * (cell_count - 1)
    geometric_sum = (cell_count - 1) / (side - 1)
    hilbert, reshape = (
        locality.segments(locality.walk(curve, order, dimensions))
        for curve in ("hilbert", "reshape")
    )
    assert hilbert == pytest.approx((0, (dimensions - 1) / dimensions))
    # With two cells per axis, the step back to the start of a row has length 1, so is no jump.
    jump_fraction = (geometric_sum - dimensions) / step_count * (side > 2)
    still_fraction = (dimensions * cell_count - side * geometric_sum) / step_count
    assert reshape == pytest.approx((jump_fraction, still_fraction))


def test_space_to_linear_ratio_matches_theorem_1_and_the_reshape_formula():
    ratios = [
        locality.space_to_linear_ratio(locality.walk("hilbert", order, 2)) for order in range(2, 7)
    ]
    assert ratios == sorted(ratios) and 5.6 < ratios[-1] < 6
    assert locality.space_to_linear_ratio(locality.walk("reshape", 4, 2)) == 4**4 - 2**5 + 2


def test_walk_matches_hand_computed_z_order():
    expected = [[0, 0], [1, 0], [0, 1], [1, 1], [2, 0], [3, 0]]
    assert locality.walk("z-order", 2, 2)[:6].tolist() == expected
