import math

import pytest

from ray_asr.reporting.charts import BOTTOM, TOP, Series, downsample_points, layout_chart


def test_downsampling_keeps_a_single_spike():
    points = downsample_points([(step, 99.0 if step == 12_345 else 1.0) for step in range(20_000)])
    assert (12_345, 99.0) in points and len(points) <= 600


@pytest.mark.parametrize("values", [[0, 0], [0.1, 31], [1e-7, 3e-5], [2, math.nan, math.inf], [5]])
def test_every_finite_point_is_inside_the_plot_area(values):
    series = Series("", "", list(enumerate(values)), has_markers=True)
    markers = layout_chart("", [series], (0, 2), {}).rendered[0].markers
    assert len(markers) == sum(map(math.isfinite, values))
    assert all(TOP <= marker.y <= BOTTOM for marker in markers)
