"""Pytest plugin: in CI, a test whose prerequisite is missing fails instead of being skipped."""

import os

import pytest


def fail_skipped_report(report):
    is_optional = "optional_extra" in getattr(report, "keywords", ())
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail") and not is_optional:
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"Tests may not be skipped when CI is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_skipped_report((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_skipped_report((yield))
