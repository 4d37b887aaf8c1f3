"""Renders the HTML pages in `templates/`. A page holds its pictures, so it needs no other file."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,  # The names of classes, files and runs are the user's, and may look like HTML.
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="backslashreplace")


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def small_jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    """A small copy, without the photo's metadata, such as where it was taken."""
    image.thumbnail((side, side))
    image.info.clear()
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return content.getvalue()


def thumbnail(image: Image.Image) -> str:
    return data_url(small_jpeg(image, 192, quality=88), "jpeg")
