"""The motors, through gpiozero's real lgpio pin factory."""

from contextlib import closing

import pytest
from polling import wait_until

from wearable import UserError
from wearable.config import MotorSettings
from wearable.devices.motors import VibrationMotors

SETTINGS = MotorSettings(left_pin=12, right_pin=13)
LEFT = (15, 12)
RIGHT = (15, 13)


@pytest.mark.parametrize("label", ["pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835"])
def test_header_chip_is_found_by_label(lgpio, label):
    lgpio.chip_labels[15] = label
    with closing(VibrationMotors(SETTINGS)) as motors:
        motors.play_pattern([60], "left")
        assert wait_until(lambda: lgpio.duty_cycles == {LEFT: 100, RIGHT: 0})
    assert lgpio.duty_cycles == {LEFT: 0, RIGHT: 0}


def test_no_other_chip_is_driven_when_header_chip_is_missing(lgpio):
    lgpio.chip_labels[15] = None
    with pytest.raises(UserError, match=r"pin header.*\[motors\]"):
        VibrationMotors(SETTINGS)
    assert not lgpio.duty_cycles


def test_failure_of_one_motor_stops_the_other_and_both_are_reopened(lgpio):
    with closing(VibrationMotors(SETTINGS)) as motors:
        motors.play_pattern([60], "right")
        assert wait_until(lambda: lgpio.duty_cycles[RIGHT])
        lgpio.failing_pins.add(12)
        motors.play_pattern([60], "both")
        assert wait_until(lambda: not motors.is_alive)
        assert lgpio.duty_cycles[RIGHT] == 0
        lgpio.failing_pins.clear()
        assert wait_until(lambda: motors.is_alive)
        motors.play_pattern([60], "left")
        assert wait_until(lambda: lgpio.duty_cycles[LEFT])


def test_optional_motors_that_fail_at_startup_are_retried(lgpio, caplog):
    lgpio.failing_pins.add(13)
    with closing(VibrationMotors(SETTINGS, required=False)) as motors:
        assert not motors.is_alive
        assert "GPIO busy" in caplog.text
        lgpio.failing_pins.clear()
        assert wait_until(lambda: motors.is_alive)
