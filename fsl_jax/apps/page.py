"""Renders the HTML pages in `templates/`. A page holds its pictures, so it needs no other file."""

import base64
import io
from pathlib import Path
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
_TEMPLATES.filters["file_name"] = lambda path: Path(path).name


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="backslashreplace")


def data_url(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def thumbnail(image: Image.Image) -> str:
    """The URL of a small copy, without the photo's metadata, such as where it was taken."""
    image.thumbnail((192, 192))
    image.info.clear()
    image.save(content := io.BytesIO(), "JPEG", quality=88)
    return data_url(content, "jpeg")
