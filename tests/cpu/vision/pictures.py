"""Writes awkward picture files, each beside the bytes that it should be read as."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

folder = Path(sys.argv[1])
y, x = np.mgrid[:32, :48]
rgb = Image.fromarray(np.dstack([5 * x, 7 * y, 2 * (x + y)]).astype(np.uint8))


def write(name, picture, expected, **options):
    picture.save(folder / name, **options)
    if expected is None:
        expected = ImageOps.exif_transpose(Image.open(folder / name)).convert("RGB")
    np.asarray(expected).tofile(folder / (name + ".expected"))


for orientation in range(1, 9):
    exif = Image.Exif()
    exif[0x0112] = orientation
    write(f"turned{orientation}.jpg", rgb, None, exif=exif, quality=98, subsampling=0)
grey = rgb.convert("L")
write("grey.png", grey, grey)
write("grey_alpha.png", rgb.convert("LA"), grey)
write("deep.png", Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), grey)
write("alpha.png", rgb.convert("RGBA"), rgb)
write("palette.png", rgb.convert("P"), None)
write("plain.bmp", rgb, rgb)
write("misnamed.jpg", rgb, rgb, format="PNG")
