"""How the terminal's tables are laid out."""

from rich import box
from rich.table import Table
from rich.text import Text

from sweep.errors import printable
from sweep.results.result import Result

PART_NAMES = {
    "per_sample_gradients": "per-sample\ngradients",
    "optimizer": "optimiser\nstate",
    "optimizer_scratch": "optimiser\nscratch",
}


def plain_table(left: list[str], right: list[str], rows: list[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in left:
        table.add_column(Text(title))
    for title in right:
        table.add_column(Text(title), justify="right")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def place_cells(result: Result) -> list[str]:
    return [result.curve.name, str(result.curve.x_value)] if result.curve else ["", ""]
