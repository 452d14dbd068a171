import itertools
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import cv2
import pytest


@pytest.fixture
def start_process():
    """Yield a function like `subprocess.Popen`, whose processes are killed when the test ends."""
    processes = []

    def start(command, **options):
        processes.append(subprocess.Popen([str(part) for part in command], stdin=subprocess.DEVNULL, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def mjpeg_camera(walk_frames):
    """An MJPEG server on the loopback interface, at `url`. It drops every connection while `is_online` is false."""
    camera = SimpleNamespace(is_online=True)
    # A loop of only a few frames is a frozen camera.
    jpegs = [cv2.imencode(".jpg", frame.image)[1].tobytes() for frame in walk_frames[:60]]

    class MjpegHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):  # The client closes an endless stream.
                self.send_stream()

        def send_stream(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for jpeg in itertools.takewhile(lambda _: camera.is_online, itertools.cycle(jpegs)):
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
                )
                time.sleep(1 / 15)

    with ThreadingHTTPServer(("127.0.0.1", 0), MjpegHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        camera.url = f"http://127.0.0.1:{server.server_port}/camera"
        yield camera
        camera.is_online = False
        server.shutdown()
