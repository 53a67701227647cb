"""TV-L1 optical flow between two synthetic frames, saved as a picture.

python examples/optical_flow.py [flow.png]
"""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np

import fuseir

DATA_WEIGHT, COUPLING, DUAL_STEP = 8.0, 0.3, 0.8
MOTION = (0.6, -0.3)  # of the disc, in pixels: down and to the right


def frames(side=96):
    """A textured disc moves over a background that stands still."""
    y, x = np.mgrid[:side, :side].astype(np.float32)
    disc = np.hypot(y - side / 2, x - side / 2) < side / 4

    def texture(y, x):
        return 0.5 + 0.2 * np.sin(0.4 * x + np.sin(0.2 * y)) + 0.2 * np.cos(0.35 * y - np.sin(0.3 * x))

    return texture(y, x), texture(y - MOTION[0] * disc, x - MOTION[1] * disc)


def gradient(u):
    return np.stack([np.diff(u, axis=-2, append=u[..., -1:, :]), np.diff(u, axis=-1, append=u[..., -1:])])


def divergence(p):
    return np.diff(p[0], axis=-2, prepend=0) + np.diff(p[1], axis=-1, prepend=0)


@fuseir.jit(strict=True)
def optical_flow(before, after, iterations):
    slope, change = gradient((before + after) / 2), after - before
    flow, dual = np.zeros_like(slope), np.zeros((2, *slope.shape), slope.dtype)
    limit = DATA_WEIGHT * COUPLING
    for _ in range(iterations):
        residual = change + np.sum(slope * flow, axis=0)
        flow -= np.clip(residual / (np.sum(slope**2, axis=0) + 1e-6), -limit, limit) * slope
        flow += COUPLING * divergence(dual)
        edges = gradient(flow)
        dual = (dual + DUAL_STEP * edges) / (1 + DUAL_STEP * np.sqrt(np.sum(edges**2, axis=0)))
    return flow


def colours(flow):
    """The hue shows the direction, and the saturation the speed."""
    speed, direction = np.hypot(*flow), np.arctan2(*flow)
    hue = 0.5 + 0.5 * np.cos(direction[..., None] + 2 * np.pi * np.arange(3) / 3)
    return (255 * (1 - hue * (speed / speed.max())[..., None])).astype(np.uint8)


def save_png(path, pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">2I5B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "flow.png"
    flow = optical_flow(*frames(), 200)
    save_png(path, colours(flow))
    print(f"the disc moves by {flow[:, 40:56, 40:56].mean(axis=(1, 2)).round(2)} (truly {MOTION}); saved {path}")
