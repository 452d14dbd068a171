import pytest

from wearable.devices import power


@pytest.fixture
def write_sysfs(tmp_path, monkeypatch):
    """Write attribute files under a fake sysfs, which is also the only directory on PATH."""
    monkeypatch.setattr(power, "POWER_SUPPLY_DIRECTORY", tmp_path)
    monkeypatch.setattr(power, "HWMON_DIRECTORY", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))

    def write_attributes(device_name, **attributes):
        directory = tmp_path / device_name
        directory.mkdir(exist_ok=True)
        for name, value in attributes.items():
            (directory / name).write_text(f"{value}\n")
            (directory / name).chmod(0o700)

    return write_attributes


def test_battery_faults_survive_gauge_noise_and_end_on_charging(write_sysfs):
    monitor = power.BatteryMonitor()
    fault_counts = []
    for capacity in (21, 20, 23, "", 19, 5, 7):
        write_sysfs("BAT0", type="Battery", status="Discharging", capacity=capacity)
        fault_counts.append(len(monitor.read_faults()))
    assert fault_counts == [0, 1, 1, 1, 1, 2, 2]
    write_sysfs("BAT0", status="Charging")
    assert not monitor.read_faults()


def test_only_the_fullest_system_battery_counts(write_sysfs):
    write_sysfs("mouse", type="Battery", scope="Device", capacity=3)
    write_sysfs("bay", type="Battery", present=0, capacity=0)
    write_sysfs("AC", type="Mains")
    assert not power.BatteryMonitor().read_faults()
    assert not power.UndervoltageMonitor().read_faults()
    write_sysfs("BAT0", type="Battery", capacity=2)
    write_sysfs("BAT1", type="Battery", capacity=15)
    assert power.BatteryMonitor().read_faults() == ["battery_low"]


@pytest.mark.parametrize(
    ("vcgencmd_output", "expected"),
    [("throttled=0x50005", ["undervoltage"]), ("throttled=0x50004", []), ("VCHI initialization failed", [])],
)
def test_only_the_current_undervoltage_bit_counts(write_sysfs, vcgencmd_output, expected):
    write_sysfs(".", vcgencmd=f"#!/bin/sh\necho {vcgencmd_output}")
    assert power.UndervoltageMonitor().read_faults() == expected


def test_only_the_rpi_volt_kernel_alarm_counts(write_sysfs):
    write_sysfs("hwmon0", name="ina3221", in0_lcrit_alarm=1)
    write_sysfs("hwmon1", name="rpi_volt", in0_lcrit_alarm=0)
    monitor = power.UndervoltageMonitor()
    assert not monitor.read_faults()
    write_sysfs("hwmon1", in0_lcrit_alarm=1)
    assert monitor.read_faults() == ["undervoltage"]
