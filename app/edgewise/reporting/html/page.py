"""Building a page in which only this package's own markup is ever markup."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

from edgewise import __version__
from edgewise.reporting.console import printable

_SHOWN_ROWS = 12
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 auto;
  max-width: 62rem; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: .6rem 0 } h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem }
.note, figcaption, footer, summary { color: #596577; font-size: .88rem } footer { margin-top: 3rem }
.status { padding: .6rem .9rem; border-left: 4px solid #c0392b; background: #fbeeed }
.status.ok { border-color: #23834f; background: #ebf6ef }
.status.inconclusive { border-color: #b7791f; background: #fdf5e4 }
.tiles { display: flex; flex-wrap: wrap; gap: .6rem; margin: 1rem 0 }
.tiles div { background: #f1f4f8; padding: .5rem .9rem; border-radius: 6px; font-size: .85rem }
.tiles b { display: block; font-size: 1.35rem }
.wide { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e1e6ee }
th { white-space: nowrap } .text { text-align: left }
td.text { max-width: 24rem; overflow-wrap: break-word }
.grid { display: grid; gap: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }
figure { margin: 0 } img, svg { max-width: 100%; height: auto; display: block }
summary { cursor: pointer }
svg text { font-size: 13px; fill: #3b4656 } .key span { margin-right: .9rem; display: inline-block }
.key i { display: inline-block; width: .7em; height: .7em; margin-right: .3em; border-radius: 2px }
.matrix td, .matrix th { padding: .2rem .45rem; text-align: center; min-width: 1.4rem }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left }
.matrix tbody th { text-align: right } .matrix th { font-weight: normal }
"""


class Markup(str):
    """Text that is already safe."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Children that are not Markup are escaped. `class_` is class, and `aria_label` aria-label."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    inner = "".join(
        each if isinstance(each, Markup) else escape(printable(each)) for each in children
    )
    return Markup(f"<{name}{settings}>" + ("" if name == "img" else f"{inner}</{name}>"))


def section(title: str, note: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), *[tag("p", note, class_="note")] * bool(note), *content)


def table(
    columns: Sequence[object], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> Markup:
    """A long one shows its first rows, and the rest on request."""

    def line(cell: str, values: Sequence[object]) -> Markup:
        return tag(
            "tr",
            *(
                tag(cell, each, **{"class": "text"} if at < text_columns else {})
                for at, each in enumerate(values)
            ),
        )

    def block(lines: list[Markup]) -> Markup:
        return tag(
            "div",
            tag("table", tag("thead", line("th", columns)), tag("tbody", *lines)),
            class_="wide",
        )

    lines = [line("td", row) for row in rows]
    if len(lines) <= _SHOWN_ROWS + 3:
        return block(lines)
    rest = tag(
        "details", tag("summary", f"{len(lines) - _SHOWN_ROWS:,} more"), block(lines[_SHOWN_ROWS:])
    )
    return tag("div", block(lines[:_SHOWN_ROWS]), rest)


def picture(jpeg: bytes, caption: str) -> Markup:
    image = tag(
        "img", src=f"data:image/jpeg;base64,{b64encode(jpeg).decode()}", alt=printable(caption)
    )
    return tag("figure", image, tag("figcaption", caption))


def grid(*figures: Markup) -> Markup:
    return tag("div", *figures, class_="grid")


def page(title: str, *body: Markup) -> bytes:
    head = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<link rel="icon" href="data:,">{tag("title", title)}<style>{_STYLE}</style></head>'
    )
    content = tag(
        "body", tag("h1", title), *body, tag("footer", f"Made by Edgewise {__version__}.")
    )
    return f"{head}{content}</html>\n".encode()
