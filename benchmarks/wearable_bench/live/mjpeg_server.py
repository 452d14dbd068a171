"""A simulated network camera: an MJPEG stream over HTTP on the loopback interface."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from wearable_bench.live.scenes import FPS


class MjpegServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _StreamHandler)
        self.jpegs: list[bytes] = []
        """Streamed in a loop at FPS. Assigning a list restarts the loop, and an empty list pauses the stream."""
        self.is_closed = False

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/camera"


class _StreamHandler(BaseHTTPRequestHandler):
    server: MjpegServer

    def do_GET(self) -> None:
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            self._stream_frames()

    def _stream_frames(self) -> None:
        next_frame_t = time.monotonic()
        jpegs: list[bytes] = []
        index = 0
        while not self.server.is_closed:
            if jpegs is not self.server.jpegs:
                jpegs = self.server.jpegs
                index = 0
            if jpegs:
                jpeg = jpegs[index % len(jpegs)]
                header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.wfile.write(header + jpeg + b"\r\n")
                index += 1
            next_frame_t += 1 / FPS
            time.sleep(max(next_frame_t - time.monotonic(), 0))

    def log_message(self, format: str, *args: object) -> None:
        """Suppress the access log."""


@contextmanager
def serve_mjpeg() -> Generator[MjpegServer]:
    with MjpegServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.is_closed = True
            server.shutdown()
