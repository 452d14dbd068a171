import pytest
from hypothesis import given
from hypothesis import strategies as st

from wearable.config import Settings
from wearable.errors import UserError
from wearable.io.toml import read_toml

VALID_TOML = 'country = "GB"\n[camera]\nhfov_deg = 90\n'
KEYS = ["camera", "camera.source", "camera.height_m", "speech.units", "motors.left_pin", "x", '""']
VALUES = ["1", "-1", "1.5", "inf", '"feet"', "[]", "{}", "true", "2020-01-01", "", '"\\n"']


def parse_settings(directory, content):
    path = directory / "settings.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_toml(path, Settings)


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    expected = parse_settings(tmp_path, VALID_TOML)
    assert expected.camera.hfov_deg == 90
    assert parse_settings(tmp_path, "\ufeff" + VALID_TOML.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("[camera]\nhfov_dge = 90", "Did you mean 'camera.hfov_deg'"),
        ("volume = 0.5", "Did you mean 'speech.volume'"),
        ("[camera]\nhfov_deg = 400", "camera.hfov_deg"),
        ("[camera]\nhfov_deg = nan", "camera.hfov_deg"),
        ("[camera]\nheight_m = 1,6", "line 2"),
        ('[speech]\nunits = "yards"', "'feet' or 'metres'"),
        ("[motors]\nleft_pin = 5\nright_pin = 5", "must differ"),
        ("version = 2\nnew_key = 1", "newer release"),
        ('[camera]\nheight_m = "1,6 m"', "camera.height_m must be a number"),
        (VALID_TOML.encode("utf-16"), "UTF-8"),
        (b" " * (2 << 20), "limit"),
        ("country = " + "[" * 100_000, "levels deep"),
        ("country = " + "{a = " * 100_000, "levels deep"),
        ("a." * 100_000 + "a = 1", "levels deep"),
        ("[" + "a." * 100_000 + "a]", "levels deep"),
        ("version = " + "9" * 100_000, "thousands of digits"),
        ("camera.height_m = 0x" + "f" * 100_000, "camera.height_m"),
        ("version = 0x" + "f" * 100_000, "thousands of digits"),
        ("x" * 500_000 + " = 1", "no setting"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_gets_one_short_message(tmp_path, content, expected_message):
    with pytest.raises(UserError, match=expected_message) as error:
        parse_settings(tmp_path, content)
    assert len(str(error.value)) < 500


@given(st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)), max_size=3))
def test_any_file_is_parsed_or_rejected_in_one_line(tmp_path_factory, entries):
    try:
        settings = parse_settings(tmp_path_factory.getbasetemp(), "\n".join(map(" = ".join, entries)))
        assert isinstance(settings, Settings)
    except UserError as error:
        assert len(str(error).splitlines()) == 1
