"""Real image files."""

import io

from PIL import Image


def picture(width=8, height=8, kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(file, kind)
    return file.getvalue()
