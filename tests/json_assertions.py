"""Assertions on decoded JSON and TOML values."""


def assert_contains_json(actual, expected):
    """Compare JSON values. `actual` may have keys that later formats added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains_json(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains_json(*pair)
    else:
        assert actual == expected
