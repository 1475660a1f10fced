"""Print a site's totals as CSV, by hour or day in this device's time zone.

`watched` is the share of each period in which the camera was ok. If none of a period was watched
and nothing was counted, `count` is empty, so that an outage never looks like zero visitors.
"""

import argparse
import csv
import io
import os
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Tuple

from .. import RunnerError
from ..service.database import DATABASE_FILE, Database
from ..service.site_file import read_site
from ..service.totals import midnight, totals

_HEADER = "start,camera,kind,name,direction,class,count,watched\n"


def _day(text: str) -> date:
    try:
        return datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-12-31") from None


@lru_cache(maxsize=None)
def _as_cells(names: Tuple[str, ...]) -> str:
    """Return names as CSV, in a form that a spreadsheet does not read as formulas."""
    line = io.StringIO()
    is_formula = ("=", "+", "-", "@", "\t", "\r")
    csv.writer(line).writerow("'" * name.startswith(is_formula) + name for name in names)
    return line.getvalue()[: -len("\r\n")]


def _print_totals(arguments: argparse.Namespace) -> None:
    site = read_site(arguments.site)
    assert site.state
    path = site.state / DATABASE_FILE
    if not path.exists():
        raise RunnerError(f"There is no {path} yet. Start watch.py --site {arguments.site} first.")
    regions = [
        (camera.name, kind, name)
        for camera in site.cameras
        for kind, names in (("line", camera.lines), ("zone", camera.zones))
        for name in names
    ]
    since = midnight(arguments.since) if arguments.since else None
    until = midnight(arguments.until + timedelta(days=1)) if arguments.until else None
    output = open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False)  # noqa: SIM115
    with closing(Database(path, read_only=True)) as database, output:
        output.write(_HEADER)
        for row in totals(database, arguments.by, regions, since, until):
            count = "" if row.total is None else row.total
            watched = max(row.watched, 0.001) if row.watched else 0
            output.write(f"{row.start},{_as_cells(row[1:6])},{count},{watched:.3f}\n")


def main(folder: Path) -> int:
    """Run the bundle's counts.py. Return the exit status: 2 for a bad site file or database."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--site", type=Path, required=True, metavar="FILE", help="the site file")
    add("--by", choices=["hour", "day"], default="day", help="the length of a period (day)")
    add("--since", type=_day, metavar="DATE", help="the first day, as 2026-12-31")
    add("--until", type=_day, metavar="DATE", help="the last day")
    try:
        _print_totals(parser.parse_args())
    except BrokenPipeError:  # the reader has gone, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except sqlite3.Error as error:
        print(
            f"Cannot read the database: {error}. Run this as the service's user.", file=sys.stderr
        )
        return 2
    except RunnerError as error:
        print(error, file=sys.stderr)
        return 2
    return 0
