"""Results go to standard output; notes, errors and progress to standard error.

Users' text is never taken for markup or terminal codes.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fedvambn_shared.progress import Progress

_results = Console()
_messages = Console(stderr=True)


def _plain(text: str) -> Text:
    return Text("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text))


def show(text: str = "") -> None:
    _results.print(_plain(text), soft_wrap=True)


def show_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)
) -> None:
    """Columns are aligned to the right, except those in `left`."""
    columns = (
        Column(_plain(name), justify="left" if index in left else "right", overflow="fold")
        for index, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_plain, row))
    _results.print(table)


def tell(text: str, heading: str = "Note:") -> None:
    style = "bold red" if heading == "Error:" else "bold yellow"
    _messages.print(Text(heading, style), _plain(text), soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a function that takes a stage's name and the share done. Silent off a terminal."""
    stage = progress.TextColumn("{task.description:<10}", markup=False)
    with progress.Progress(
        *(stage, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()),
        console=_messages,
        transient=True,
        redirect_stdout=False,
        disable=not _messages.is_terminal,
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda name, done: bar.update(task, description=name, completed=done)
