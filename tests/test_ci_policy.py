import pytest

SAMPLE_TESTS = """
import pytest

def test_skips_in_body():
    pytest.skip("needs sshd")

@pytest.mark.skipif(True, reason="needs pulseaudio")
def test_skips_by_mark():
    pass

@pytest.mark.optional_extra
def test_needs_optional_extra():
    pytest.skip("needs the bench extra")

@pytest.mark.xfail(strict=True)
def test_known_failure():
    assert False
"""


@pytest.mark.parametrize(
    ("ci_value", "expected_outcomes"),
    [("true", {"failed": 1, "errors": 1, "skipped": 1, "xfailed": 1}), ("", {"skipped": 3, "xfailed": 1})],
)
def test_missing_prerequisite_fails_only_in_ci(pytester, monkeypatch, ci_value, expected_outcomes):
    pytester.makeini("[pytest]\nmarkers = optional_extra")
    pytester.makepyfile(SAMPLE_TESTS)
    with monkeypatch.context() as patch:
        patch.setenv("CI", ci_value)
        result = pytester.runpytest_inprocess("-p", "ci_policy")
    result.assert_outcomes(**expected_outcomes)
