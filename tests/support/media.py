"""Media files with several streams, start offsets and irregular timestamps."""

import io
from fractions import Fraction

import av
import numpy as np


def make_chirp(duration_sec, sample_rate=16000):
    """A sweep that rises by 100 Hz per second, so that a time offset changes its samples."""
    times = np.arange(round(duration_sec * sample_rate)) / sample_rate
    return (0.5 * np.sin(2 * np.pi * (200 * times + 50 * times**2))).astype("f")


def encode_media(
    format, codec, tracks, *, rate=16000, layout="mono", video_sec=0, default_index=None,
    map_time=lambda time_sec: time_sec, options=None, bit_rate=64000,
):  # fmt: skip
    """Encode each of `tracks` as an audio stream. `map_time` maps each audio packet's time."""
    content, packets = io.BytesIO(), []
    with av.open(content, "w", format=format, options=options or {}) as file:
        if video_sec:
            video_codec = {"flv": "flv", "mpeg": "mpeg2video", "mpegts": "mpeg2video"}
            video = file.add_stream(video_codec.get(format, "mpeg4"), 5, width=16, height=16)
            image = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), format="yuv420p")
            for index in range(video_sec * 5):
                image.pts, image.time_base = index, Fraction(1, 5)
                packets += video.encode(image)
            packets += video.encode(None)
        for index, samples in enumerate(tracks):
            stream = file.add_stream(codec, rate, layout=layout, bit_rate=bit_rate)
            if index == default_index:
                stream.disposition = av.stream.Disposition.default
            samples = np.atleast_2d(samples).astype("f")
            encoded = []
            for start in range(0, samples.shape[1], 800):
                block = samples[:, start : start + 800].copy()
                frame = av.AudioFrame.from_ndarray(block, format="fltp", layout=layout)
                frame.sample_rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
                encoded += stream.encode(frame)
            for packet in [*encoded, *stream.encode(None)]:
                time_sec = map_time(packet.pts * packet.time_base)
                packet.pts = packet.dts = round(time_sec / packet.time_base)
                packets.append(packet)
        file.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return content.getvalue()
