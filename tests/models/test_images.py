import base64
import io
import os

import pytest
from PIL import Image

from bot.models.images import image_url
from tests.fakes.model_wires import check_images, in_data_url
from tests.fakes.pictures import picture


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(in_data_url(url)[1])))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
@pytest.mark.parametrize(("size", "scaled"), [((30, 20), (30, 20)), ((400, 8_400), (95, 2_000))])
def test_any_picture_becomes_one_that_is_taken_even_among_many(kind, size, scaled):
    url = image_url(io.BytesIO(picture(*size, kind)))
    check_images([in_data_url(url)] * 21)
    assert opened(url).size == scaled and opened(url).format in ("PNG", "JPEG")


def test_a_heavy_picture_is_made_light():
    file = io.BytesIO()
    Image.frombytes("RGB", (1_300, 1_300), os.urandom(3 * 1_300**2)).save(file, "PNG", compress_level=0)
    assert file.tell() > 5_000_000 > len(image_url(file))


def test_a_picture_that_would_take_too_much_memory_is_not_decoded():
    file = io.BytesIO()
    Image.new("1", (9_000, 9_000)).save(file, "PNG")
    assert image_url(file) is None


@pytest.mark.parametrize("data", [b"", b"a,b\n1,2\n", b"BM is a car", picture(500, 500)[:200], b"<svg/>"])
def test_what_is_no_whole_picture_is_left_as_a_file(data):
    assert image_url(io.BytesIO(data)) is None
