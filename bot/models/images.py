"""Makes a picture one that every provider takes, whatever its sender called it."""

import base64
import io
from typing import BinaryIO

# Claude refuses longer sides once a request has over 20 images, and other models scale down to about this.
_LONGEST_SIDE = 2_000
_MAX_BYTES = 3_750_000  # 5 MB in base64, the least that providers take
_MAX_PIXELS = 80_000_000  # past this, decoding takes too much memory
_READ = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_SENT_AS_THEY_ARE = ("PNG", "JPEG")  # some providers take no others


def image_url(file: BinaryIO) -> str | None:
    """The file as a data URL, or None if it is no picture that can be read. It blocks."""
    from PIL import Image, ImageOps  # most runs see no picture

    try:
        size = file.seek(0, io.SEEK_END)
        image = Image.open(file, formats=_READ)
        if image.width * image.height > _MAX_PIXELS:
            return None
        kind = image.format or ""
        if kind in _SENT_AS_THEY_ARE and max(image.size) <= _LONGEST_SIDE and size <= _MAX_BYTES:
            image.load()  # a damaged file fails here
            file.seek(0)
            return _data_url(kind, file.read())
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    # PNG keeps a screenshot's text sharp, but a photograph would be huge in it.
    if kind != "JPEG":
        on_white.save(sharp := io.BytesIO(), "PNG")
        if sharp.tell() <= _MAX_BYTES:
            return _data_url("PNG", sharp.getvalue())
    on_white.save(small := io.BytesIO(), "JPEG")
    return _data_url("JPEG", small.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"
