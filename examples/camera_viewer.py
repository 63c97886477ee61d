"""A fast camera and a slow viewer: python examples/camera_viewer.py

The queue keeps only the latest frame, so the camera never waits and the viewer never falls behind. The viewer
also watches the camera's process, and so ends even if that crashes."""

import time
from multiprocessing import Process

import numpy as np

import shmring

FRAMES, FRAMES_PER_SECOND, SHAPE = 200, 100, (720, 1280, 3)


def capture(empty, number):
    """Stands in for a driver that fills a buffer: a bright bar moves across a dark picture."""
    pixels = empty(SHAPE, np.uint8)
    pixels[:] = 0
    left = number * SHAPE[1] // FRAMES
    pixels[:, left : left + 40] = 255
    return {"number": number, "time": time.monotonic(), "pixels": pixels}


def film(frames):
    for number in range(FRAMES):
        frames.emplace(lambda empty, number=number: capture(empty, number))
        time.sleep(1 / FRAMES_PER_SECOND)


def show(frame):
    row = "".join(np.where(frame["pixels"][0, ::20, 0] > 0, "#", "."))
    print(f"{row} frame {frame['number']:3}, {(time.monotonic() - frame['time']) * 1e3:4.1f} ms old")
    time.sleep(0.1)


if __name__ == "__main__":
    frames = shmring.Queue(maxsize=1, overflow="drop_oldest")
    camera = Process(target=film, args=(frames,))
    camera.start()
    while frames in shmring.wait([frames, camera.sentinel]):
        show(frames.get())
    camera.join()
    print(f"the camera ended with status {camera.exitcode}; {frames.stats()['dropped']} frames were skipped")
