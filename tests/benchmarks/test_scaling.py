import pytest

from wearable_bench.performance.scaling.command import compute_growth_ratio


def test_growth_ratio_detects_quadratic_cost_despite_a_large_startup_cost():
    sizes = (1, 20, 200)
    assert compute_growth_ratio(sizes, [5 + 0.1 * size for size in sizes]) == pytest.approx(1)
    assert compute_growth_ratio(sizes, [5 + 0.001 * size**2 for size in sizes]) > 5
    assert compute_growth_ratio(sizes, [5, 4.9, 5.2]) < 1


def test_case_is_measured_at_three_sizes(run_cli):
    (result,) = run_cli("bench", "scaling", "detect", "--scale", 0.001, "--json").json_lines
    assert result["sizes"] == [1, 2, 20]
    assert min(result["cpu_s"]) > 0


def test_unknown_case_is_a_usage_error_that_lists_the_cases(run_cli):
    run_cli("bench", "scaling", "walk").assert_usage_error("crowd-tracked")
