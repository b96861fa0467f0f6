from tests.cases import GRID, copied


def test_a_radius_computed_from_the_coordinates():
    assert copied(GRID, {"x": 0, "y": 0, "value": 1}, radius=GRID.x.diff("x").mean()) == [[1, 1, 0], [1, 0, 0]]
