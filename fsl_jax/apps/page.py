"""Self-contained HTML. Text is escaped wherever it goes, unless it is `Html` already."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1e21; background: #fff;
  max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d8dadd }
p, figcaption { color: #50545a }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 3px 10px; text-align: left; border-bottom: 1px solid #e8eaed }
.heat { font-size: 11px }
.heat td, .heat th { padding: 2px 4px; text-align: right; border: 0; white-space: nowrap }
.heat thead th { writing-mode: vertical-rl; text-align: end; vertical-align: bottom }
.row { display: flex; flex-wrap: wrap; gap: 8px; align-items: flex-start }
.chart { max-width: 100% }
figure { margin: 0; width: 96px; font-size: 11px }
figure img { width: 96px; height: 96px; object-fit: contain; background: #f2f3f5 }
figure.given img { outline: 3px solid #0072b2; outline-offset: -3px }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Html(str):
    """Markup."""


def tag(name: str, *content: Any, **attributes: Any) -> Html:
    """An element. `class_` stands for `class`."""
    pairs = "".join(f' {k.rstrip("_")}="{html.escape(str(v))}"' for k, v in attributes.items())
    inner = "".join(part if isinstance(part, Html) else html.escape(str(part)) for part in content)
    return Html(f"<{name}{pairs}>" + ("" if name in ("img", "br", "meta") else f"{inner}</{name}>"))


def table(head: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Html:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    header = tag("tr", *(tag("th", cell) for cell in head))
    return tag("div", tag("table", tag("thead", header), tag("tbody", *body)), class_="scroll")


def row(parts: Iterable[Html]) -> Html:
    return tag("div", *parts, class_="row")


def picture(content: bytes, kind: str, **attributes: Any) -> Html:
    return tag(
        "img", src=f"data:image/{kind};base64,{base64.b64encode(content).decode()}", **attributes
    )


def thumbnail(image: Image.Image, *lines: str, **attributes: Any) -> Html:
    """It carries none of the photo's metadata, such as where it was taken."""
    image.thumbnail((192, 192))
    image.info.clear()
    image.save(content := io.BytesIO(), "JPEG", quality=88)
    caption = tag("figcaption", *(tag("div", line) for line in lines))
    return tag("figure", picture(content.getvalue(), "jpeg", alt=lines[0]), caption, **attributes)


def document(title: str, parts: Iterable[Html]) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Html(_STYLE)),
    )
    page = tag("html", head, tag("body", tag("h1", title), *parts), lang="en")
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="backslashreplace")
