"""Write the generated pages of the manual: keys.md from the schema, and api.md from docstrings.

Run `python docs/generate.py` after changing a config key or a public docstring.
"""

import inspect
import re
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

from edgewise import api
from edgewise.cli.help import all_keys
from edgewise.config.catalogue import GROUPS, borrow_hydra, describe_option
from edgewise.inference import Predictor
from edgewise.runner.postprocess.detections import Detection

NOTICE = "<!-- docs/generate.py writes this page from {}. Edit the source, and run it again. -->"
KEYS_INTRODUCTION = """\
Set a key on the command line as `KEY=VALUE`, and choose an option of a group as `GROUP=OPTION`.
[Configuration](configuration.md) explains the syntax, and the
[glossary](index.md#words-that-this-manual-uses) defines run, target, bundle, gate and threshold.
A *dense detector* is `model=dense`, which is the default, or `dense_mask` or `dense_keypoint`.

`null` means that a key is not set. A default such as "`3` with `dataset=demo`" applies only when
you choose that option. A list in parentheses at the end of a meaning gives the allowed values."""
API_SECTIONS = {
    "Running a task": "check train compile evaluate infer label add_masks",
    "Predicting": "load_predictor Predictor Predictor.predict select draw read_image watch",
    "Detections": "Detections Detections.xyxy Detections.xywh Detections.kind Detections.above "
    "Detections.best Detections.take Detections.decode_masks Detections.to_supervision Detection",
    "Data and scores": "open_dataset make_loader Augmentation score Protocol",
    "Errors": "InputError RunError GateError",
}
# One entry of --keys, after its lines are joined: the key, default, meaning and any options.
ENTRY = re.compile(r"  ([\w.]+)=(.*?)  +(.*?)(?: \[(\w+=[^]]*)\])?")


def table(header: str, rows: list[list[str]]) -> str:
    """Return a Markdown table. `header` has the columns' names, separated by " | "."""
    lines = [header, " | ".join(["---"] * len(rows[0])), *(" | ".join(row) for row in rows)]
    return "\n".join(f"| {line} |" for line in lines)


def keys_page() -> str:
    """Return keys.md, which is the text of `--keys` with a table for each section and each task."""
    with borrow_hydra() as loader:
        text = all_keys(loader)
        options = {group: loader.get_group_options(group) for group in GROUPS}
    sections: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for line in re.sub(r"\n {3,}", " ", re.sub(r"(?<=\w-)\n {3,}", "", text)).splitlines():
        entry = ENTRY.fullmatch(line)
        assert entry, line
        key, value, meaning, listed = entry.groups("")
        section = key.partition(".")[0] if "." in key else ""
        owners = listed.split(", ") if listed else []
        default = f"`{value}`"
        if section != "task" and owners and len(owners) != len(options.get(section, ())):
            default += " with " + ", ".join(f"`{owner}`" for owner in owners)
        for name in owners if section == "task" else [section]:
            defaults = sections[name][key, meaning.replace("*", r"\*")]
            defaults.insert(len(defaults) if owners else 0, default)

    parts = ["# Config keys", NOTICE.format("config/schema and conf/"), KEYS_INTRODUCTION]
    for name in sorted({*sections, *GROUPS} - {"hook"}):
        task = name.partition("=")[2]
        parts.append(f"### Keys of `{task}`" if task else f"## `{name}`" if name else "## General")
        if (group := "hook" if name == "hooks" else name) in GROUPS:
            rows = [[f"`{group}={each}`", describe_option(group, each)] for each in options[group]]
            parts.append(table("Option | Description", rows))
        if keys := sections.get(name):
            rows = [[f"`{key}`", "<br>".join(keys[key, words]), words] for key, words in keys]
            parts.append(table("Key | Default | Meaning", rows))
    return "\n\n".join(parts) + "\n"


def docstring(item: object) -> str:
    """Return a Google-style docstring as Markdown, with lists for its arguments and attributes."""

    def section(found: re.Match[str]) -> str:
        title, body = found[1], textwrap.dedent(found[2])
        if title == "Example":
            return f"```pycon\n{body}```\n"
        if title == "Returns":
            return f"**Returns:** {body}"
        items = re.sub(r"^(\w[\w, ]*):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"**{title.replace('Args', 'Arguments')}:**\n\n{items}"

    text = f"{inspect.getdoc(item)}\n"
    return re.sub(r"^(\w+):\n((?:    .*\n)+)", section, text, flags=re.MULTILINE).strip()


def api_page() -> str:
    """Return api.md, which has the signature and the docstring of each public name."""
    known: dict[str, Any] = {**vars(api), "Predictor": Predictor, "Detection": Detection}
    parts = ["# API reference", NOTICE.format("the docstrings"), docstring(api)]
    for title, names in API_SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            owner, _, member = name.partition(".")
            item = getattr(known[owner], member) if member else known[owner]
            parts.append(f"{'####' if member else '###'} `{name}`")
            if inspect.isfunction(item) or name in ("Detections", "Protocol"):
                given = inspect.signature(item).parameters.values()
                plain = [each.replace(annotation=each.empty) for each in given]
                parts.append(f"`{name}{inspect.Signature(plain[bool(member) :])}`")
            parts.append(docstring(item))
    return "\n\n".join(parts) + "\n"


PAGES = {"keys.md": keys_page, "api.md": api_page}

if __name__ == "__main__":
    for page, generate in PAGES.items():
        (Path(__file__).parent / page).write_text(generate(), encoding="utf-8")
