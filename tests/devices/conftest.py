import sys

import gpiozero
import pytest
from fake_lgpio import FakeLgpio
from gpiozero.pins.local import LocalPiFactory

from wearable.devices import gpio

PI_5_REVISION = 0xD04170


@pytest.fixture
def lgpio(monkeypatch, tmp_path):
    """A Pi 5 whose header is gpiochip15, and whose gpiochip10 cannot be opened."""
    fake = FakeLgpio({0: "gpio-brcmstb@107d508500", 4: "gpio-brcmstb@107d517c00", 10: None, 15: "pinctrl-rp1"})
    for chip in fake.chip_labels:
        (tmp_path / f"gpiochip{chip}").touch()
    monkeypatch.setattr(gpio, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setitem(sys.modules, "lgpio", fake)
    monkeypatch.delenv("GPIOZERO_PIN_FACTORY", raising=False)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", None)
    monkeypatch.setattr(LocalPiFactory, "pins", {})
    monkeypatch.setattr(LocalPiFactory, "_get_revision", lambda _: PI_5_REVISION)
    yield fake
    sys.modules.pop("gpiozero.pins.lgpio", None)  # it holds a reference to this fake
