"""A private PipeWire, WirePlumber and pipewire-pulse, with no access to the machine's sound cards or session."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pulsectl
from polling import wait_until

# WirePlumber 0.4 runs without device monitors from policy.conf; 0.5 has a profile for it.
WIREPLUMBER_0_4_CONFIG = Path("/usr/share/wireplumber/policy.conf")
WIREPLUMBER_0_4_METADATA = 'load_module("metadata")\nload_module("default-nodes")\n'


class PipeWireServer:
    """A process whose environment includes `environment` plays to this server."""

    def __init__(self, stack: ExitStack):
        # A socket path is limited to 108 bytes, which pytest's tmp_path can exceed.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._stack = stack
        pulse_socket = directory / "pulse/native"
        self.environment = {
            **dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "PIPEWIRE_RUNTIME_DIR"), str(directory)),
            **dict.fromkeys(("XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(directory)),
            **dict.fromkeys(("DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"), "disabled:"),
            "PIPEWIRE_REMOTE": "pipewire-0",
            "PULSE_RUNTIME_PATH": str(pulse_socket.parent),
            "PULSE_SERVER": f"unix:{pulse_socket}",
            "ALSA_CONFIG_PATH": str(directory / "alsa.conf"),
        }
        # Debian's pipewire-alsa conflicts with pulseaudio, which other tests need, so either ALSA plugin will do.
        has_native_plugin = any(Path("/usr/lib").glob("*/alsa-lib/libasound_module_pcm_pipewire.so"))
        plugin = "pipewire" if has_native_plugin else "pulse"
        (directory / "alsa.conf").write_text(f"pcm.!default {{ type {plugin} }}\nctl.!default {{ type {plugin} }}\n")

        self._start_process("pipewire")
        assert wait_until((directory / "pipewire-0").exists)
        if WIREPLUMBER_0_4_CONFIG.exists():
            script_path = directory / "wireplumber/policy.lua.d/05-metadata.lua"
            script_path.parent.mkdir(parents=True)
            script_path.write_text(WIREPLUMBER_0_4_METADATA)
            self._start_process("wireplumber", "--config-file", "policy.conf")
        else:
            self._start_process("wireplumber", "--profile", "policy")
        self._start_process("pipewire", "-c", "pipewire-pulse.conf")
        assert wait_until(pulse_socket.exists)
        self.client = stack.enter_context(pulsectl.Pulse("test", self.environment["PULSE_SERVER"], connect=False))
        assert wait_until(self._try_to_connect)

    def _try_to_connect(self):
        """With a timeout, pulsectl's connect always waits for the whole of it."""
        with suppress(pulsectl.PulseError):
            self.client.connect(autospawn=False)
        return self.client.connected

    def _start_process(self, *command):
        process = subprocess.Popen(command, env=os.environ | self.environment, stderr=subprocess.DEVNULL)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def add_sink(self, name, bus, priority=1000):
        """Return once it is the default sink."""
        # PipeWire 1.4 reports a stale volume for a null sink that has never run.
        properties = f"sink_properties='device.bus={bus} priority.session={priority} node.always-process=true'"
        self.client.module_load("module-null-sink", f"sink_name={name} {properties}")
        assert wait_until(lambda: self.client.server_info().default_sink_name == name)

    def remove_sink(self, name):
        self.client.module_unload(self.get_sink(name).owner_module)

    def remove_dummy_sink(self):
        (module,) = (module for module in self.client.module_list() if module.name == "module-always-sink")
        self.client.module_unload(module.index)
        assert wait_until(lambda: not self.list_sink_names())

    def get_sink(self, name):
        return self.client.get_sink_by_name(name)

    def list_sink_names(self):
        return [sink.name for sink in self.client.sink_list()]

    def list_playing_sink_names(self):
        sink_indices = {stream.sink for stream in self.client.sink_input_list()}
        return [sink.name for sink in self.client.sink_list() if sink.index in sink_indices]
