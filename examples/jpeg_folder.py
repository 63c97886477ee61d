"""Loads a folder of JPEGs in batches: python examples/jpeg_folder.py FOLDER (needs Pillow)."""

import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import shmring


class JpegFolder:
    def __init__(self, folder, size=(224, 224)):
        self.paths = sorted(
            path for path in Path(folder).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
        )
        self.size = size

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            image.draft("RGB", self.size)  # decodes at a smaller scale where it can
            pixels = np.asarray(ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), self.size))
        return {"pixels": pixels, "name": self.paths[index].name}


if __name__ == "__main__":
    if len(sys.argv) != 2 or not len(dataset := JpegFolder(sys.argv[1])):
        sys.exit("usage: jpeg_folder.py FOLDER, with .jpg or .jpeg files in or below it")
    loader = shmring.DataLoader(
        dataset, batch_size=32, shuffle=True, num_workers=len(os.sched_getaffinity(0))
    )
    for batch in loader:
        print(batch["pixels"].shape, batch["pixels"].dtype, batch["name"][0], "...")
