"""The video file reader that every command uses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from wearable.errors import UserError, describe_error
from wearable.io.images import IMAGE_SUFFIXES, check_image_size
from wearable.io.video_conversion import FrameConverter
from wearable.messages import Frame, ImageArray

log = logging.getLogger(__name__)

DEFAULT_FPS = 30.0
DURATION_TOLERANCE_S = 0.5
"""Containers round their declared duration, but by less than this."""
MAX_CONTAINER_OVERHEAD_BYTES = 512
"""Between two video packets of a Matroska file, not counting the packets of other streams."""
MIN_GAP_FRAME_INTERVALS = 1.5
MIN_ZEROED_RUN_BYTES = 256


class _PacketInfo(NamedTuple):
    is_video: bool
    is_corrupt: bool
    start_s: float
    end_s: float
    file_offset: int
    size_bytes: int


@dataclass
class _DamagedSection:
    start_t: float
    dropped_frame_count: int = 0


class VideoFile:
    """Yields upright SDR frames with square pixels, on the file's own timestamps."""

    is_live = False

    def __init__(self, path: Path, keep_raw_counts: bool = False, fallback_fps: float = DEFAULT_FPS) -> None:
        """With `keep_raw_counts`, grey of more than 8 bits is yielded as uint16 counts.

        `fallback_fps` applies to a raw stream that stores no timing, such as the .mjpeg or .h264 of rpicam-vid.
        """
        self._path = path
        self._fallback_fps = fallback_fps
        self.skipped_frame_count = 0
        if path.is_file() and not path.stat().st_size:
            raise UserError(f"{path} is empty. Copy or record the video again.")
        with self._open_container() as container:
            video = self._check_video_stream(container)
            self._frame_interval_s = 1 / float(video.guessed_rate or fallback_fps)
            self._converter = FrameConverter(float(video.sample_aspect_ratio or 1), keep_raw_counts=keep_raw_counts)
            packets = _scan_packets(container, video)
            self._check_complete(container, video, packets)
            is_matroska = "matroska" in container.format.name
            self._resync_times_s = _find_resync_times(packets, self._frame_interval_s) if is_matroska else set()

    def read_first_image(self) -> ImageArray:
        return next(self.read_frames()).image

    def read_frames(self) -> Iterator[Frame]:
        """A damaged section is logged, counted in `skipped_frame_count`, and left as a gap in time."""
        self.skipped_frame_count = 0
        origin_t = None
        t = -self._frame_interval_s
        damage = None
        has_intact_frame = False
        with self._open_container() as container:
            for frame in _decode_frames(container, self._resync_times_s):
                if frame is None:
                    damage = damage or _DamagedSection(start_t=t + self._frame_interval_s)
                    damage.dropped_frame_count += 1
                    continue
                expected_t = t + self._frame_interval_s
                stream_t = expected_t if frame.time is None else frame.time
                # Concatenated recordings restart their timestamps, and ours must keep increasing.
                if origin_t is None or stream_t - origin_t <= t:
                    origin_t = stream_t - expected_t
                t = stream_t - origin_t
                if damage and not frame.key_frame:  # it is predicted from a damaged frame
                    damage.dropped_frame_count += 1
                    continue
                if damage:
                    self._report_damage(damage, f"{t:.1f} s")
                    damage = None
                has_intact_frame = True
                yield Frame(t=t, image=self._converter.convert_frame(frame))
        if not has_intact_frame:
            raise self._create_unreadable_error()
        if damage:
            self._report_damage(damage, "its end")

    def _report_damage(self, damage: _DamagedSection, end_description: str) -> None:
        self.skipped_frame_count += damage.dropped_frame_count
        log.error(
            "%s is damaged from %.1f s to %s, so that part is skipped. Copy it again.",
            self._path,
            damage.start_t,
            end_description,
        )

    @contextmanager
    def _open_container(self) -> Iterator[InputContainer]:
        try:
            # Only the demuxers of raw streams have the option "framerate".
            with av.open(str(self._path.absolute()), options={"framerate": str(self._fallback_fps)}) as container:
                yield container
        except OSError as error:
            raise UserError(
                f"Cannot read {self._path}: {describe_error(error)}. Check the path and its permissions."
            ) from error
        except av.FFmpegError as error:
            raise self._create_unreadable_error() from error

    def _create_unreadable_error(self) -> UserError:
        return UserError(f"{self._path} is truncated, damaged or not a video. Copy or record it again.")

    def _create_single_image_error(self) -> UserError:
        return UserError(f"{self._path} is a single image. Use wearable detect, or give a video or a directory.")

    def _check_video_stream(self, container: InputContainer) -> av.VideoStream:
        if _is_image_format(container) and self._path.suffix.lower() in IMAGE_SUFFIXES:
            raise self._create_single_image_error()
        if container.format.name == "tty" or not container.streams.video:  # FFmpeg renders text files as "tty" video
            raise UserError(f"{self._path} holds no video. Give a video file or a directory of frames.")
        video = container.streams.video[0]
        if video.codec_context is None:
            raise UserError(f"{self._path} uses a codec that cannot be read. Convert it to H.264.")
        check_image_size(video.codec_context.width, video.codec_context.height, self._path)
        return video

    def _check_complete(self, container: InputContainer, video: av.VideoStream, packets: list[_PacketInfo]) -> None:
        """A truncated file decodes without an error, and would just seem to end early."""
        declared_duration_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and video.average_rate:
            declared_duration_s = float(video.frames / video.average_rate)
        end_s = max((packet.end_s for packet in packets), default=0.0)
        video_packet_count = sum(packet.is_video for packet in packets)
        if _is_image_format(container) and video_packet_count == 1:
            raise self._create_single_image_error()
        # Only MP4 has an index of every frame.
        has_every_indexed_frame = "mp4" in container.format.name and 0 < video.frames <= video_packet_count
        ends_early = 0 < end_s < declared_duration_s - DURATION_TOLERANCE_S and not has_every_indexed_frame
        if video_packet_count == 0 or packets[-1].is_corrupt or ends_early:
            raise UserError(
                f"{self._path} is truncated after {end_s:.1f} s. Copy it again, "
                "or keep what is there with: ffmpeg -i FILE -c copy repaired.mkv"
            )


def _is_image_format(container: InputContainer) -> bool:
    """FFmpeg also reports a raw stream of concatenated images, such as MJPEG, under these names."""
    return container.format.name == "image2" or container.format.name.endswith("_pipe")


def _scan_packets(container: InputContainer, video: av.VideoStream) -> list[_PacketInfo]:
    """Demux the whole file without decoding it. The result is in file order."""
    packets = []
    for packet in container.demux():
        if packet.size:
            timestamp = (packet.dts if packet.pts is None else packet.pts) or 0
            time_base = packet.time_base or 0
            packets.append(
                _PacketInfo(
                    is_video=packet.stream is video,
                    is_corrupt=packet.is_corrupt,
                    start_s=float(timestamp * time_base),
                    end_s=float((timestamp + (packet.duration or 0)) * time_base),
                    file_offset=packet.pos or 0,
                    size_bytes=packet.size,
                )
            )
    return packets


def _find_resync_times(packets: list[_PacketInfo], frame_interval_s: float) -> set[float]:
    """Return the times at which the Matroska demuxer resumed after silently skipping data that it could not parse.

    Such a gap in the timestamps differs from a variable frame rate in that bytes of the file are unaccounted for.
    """
    times_after_skipped_bytes = set()
    expected_offset = None
    for packet in packets:
        if packet.is_video:
            if expected_offset is not None and packet.file_offset - expected_offset > MAX_CONTAINER_OVERHEAD_BYTES:
                times_after_skipped_bytes.add(packet.start_s)
            expected_offset = packet.file_offset
        if expected_offset is not None:
            expected_offset += packet.size_bytes
    frame_times_s = sorted(packet.start_s for packet in packets if packet.is_video)
    min_gap_s = MIN_GAP_FRAME_INTERVALS * frame_interval_s
    times_after_gap = {later for earlier, later in pairwise(frame_times_s) if later - earlier > min_gap_s}
    return times_after_skipped_bytes & times_after_gap


def _decode_frames(container: InputContainer, resync_times_s: set[float]) -> Iterator[av.VideoFrame | None]:
    """Yield the frames of the first video stream, and None wherever data is damaged or missing."""
    video = container.streams.video[0]
    video.codec_context.thread_type = "AUTO"
    # By default a decoder conceals damage by copying from neighbouring blocks and frames.
    video.codec_context.options = {"err_detect": "explode"}
    for packet in container.demux(video):
        if packet.is_corrupt or _contains_zeroed_data(packet, video):
            yield None
            continue
        try:
            frames = video.decode(packet)
        except av.FFmpegError:
            yield None
            continue
        for frame in frames:
            if float((frame.pts or 0) * (frame.time_base or 0)) in resync_times_s:
                yield None
            yield None if frame.is_corrupt else frame


def _contains_zeroed_data(packet: "av.Packet[av.VideoStream]", video: av.VideoStream) -> bool:
    """Failed storage reads back as zeros, which these codecs often decode to a wrong image without an error."""
    match video.codec_context.name:
        case "h264" | "hevc":
            min_run_bytes = MIN_ZEROED_RUN_BYTES
        case "mjpeg":  # a flat image can be coded as zeros, but with at most 4 bits for each 8x8 block of each plane
            min_run_bytes = MIN_ZEROED_RUN_BYTES + 3 * video.codec_context.width * video.codec_context.height // 128
        case _:
            return False
    return bytes(min_run_bytes) in bytes(packet).rstrip(b"\0")  # encoders may pad the end of a packet
