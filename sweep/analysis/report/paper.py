"""The table of points, as text and as LaTeX, and the paragraph that states the method."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from sweep.analysis.report.gather import Section
from sweep.analysis.report.older_csv import MEANS
from sweep.analysis.report.series import unit_of
from sweep.analysis.tables import TextTable
from sweep.analysis.units import counted, show
from sweep.config.schema.task import step_sentence
from sweep.results.quantities import MEMORY, TIME, Unit
from sweep.results.result import Result

_ROWS_ON_A_PAGE = 40
_WITHOUT_FIGURES = {"oom": "out of memory", "timeout": "timed out", "error": "failed"}
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "µ": r"$\mu$",
}


def points_table(section: Section) -> TextTable:
    time, memory = unit_of(section, TIME), unit_of(section, MEMORY)
    rows = [
        [
            name,
            f"{result.curve.x_value:g}" if result.curve.x_value % 1 else str(result.curve.x_value),
            _time(result, time),
            str(repeats(result) or ""),
            show(result.peak_bytes, memory)
            if result.status == "ok"
            else _WITHOUT_FIGURES.get(result.status, result.status),
        ]
        for name, curve in section.curves.items()
        for result in curve
        if result.curve
    ]
    header = ["Model", section.x_label, f"Time ({time[0]})", "n", f"Peak memory ({memory[0]})"]
    return TextTable(header, rows)


def repeats(result: Result) -> int | None:
    known = result.time_s and result.environment.get("read_from") != MEANS
    return result.time_s.n if result.time_s and known else None


def _time(result: Result, unit: Unit) -> str:
    if not (stats := result.time_s):
        return ""
    mean = show(stats.mean, unit)
    if stats.std is None:
        return mean
    spread = f"{stats.std / unit[1]:,.{len(mean.partition('.')[2])}f}"
    return f"{mean} ± {spread if float(spread.replace(',', '')) else show(stats.std, unit)}"


def latex(table: TextTable) -> str:
    long = len(table.rows) > _ROWS_ON_A_PAGE
    kind = "longtable" if long else "tabular"
    packages = "booktabs,longtable" if long else "booktabs"
    lines = [f"% Needs \\usepackage{{{packages}}}. Times are mean and std."]
    # Units on a second line, and each name on a line of its own, so that it fits one column.
    titles = [title.partition(" (") for title in table.header[1:]]
    lines += [f"\\begin{{{kind}}}{{rrrr}}", r"\toprule", _latex_row([t[0] for t in titles])]
    lines.append(_latex_row([f"({t[2]}" if t[2] else "" for t in titles]))
    if long:
        lines.append(r"\endhead")
    for name, rows in groupby(table.rows, key=lambda row: row[0]):
        lines += [r"\midrule", rf"\multicolumn{{4}}{{l}}{{\emph{{{latex_text(name)}}}}} \\"]
        lines += [_latex_row([cell or "--" for cell in row[1:]]) for row in rows]
    return "\n".join([*lines, r"\bottomrule", f"\\end{{{kind}}}", ""])


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in re.sub(r"[\x00-\x1f]", " ", text))


def _latex_row(cells: list[str]) -> str:
    return " & ".join(map(latex_text, cells)) + r" \\"


def method(results: list[Result]) -> str:
    """Only what the results record."""
    ours = [r for r in results if r.status == "ok" and "versions" in r.environment]
    measured = [r for r in ours if r.time_s]
    predicted = [r for r in ours if r.source == "predicted"]
    sentences = []
    if ours:
        sentences.append(
            f"One step is {_each(ours, lambda r: step_sentence(r.config['task']['name']))}, "
            f"at batch size {_each(ours, lambda r: r.config['batch_size'])}, "
            f"in {_each(ours, _precision)}, "
            f"with PyTorch {_each(ours, lambda r: r.environment['versions'].get('torch'))}."
        )
    if measured:
        sentences += [
            f"Each point was measured on {_each(measured, _hardware)}, "
            f"in {_each(measured, _processes)}.",
            f"After at least {_each(measured, lambda r: r.config['warmup'])} warmup steps, we took "
            f"{_each(measured, lambda r: r.time_s and r.time_s.n)} timed samples in all, with the "
            "device synchronised at both ends, and give their mean and sample standard deviation.",
            "Peak memory is the most that PyTorch's tensor allocator held during a step, including "
            "weights, inputs and any optimiser state.",
        ]
        if any((r.steps_per_sample or 1) > 1 for r in measured):
            sentences.append("For very quick steps, a sample is the mean of a block of them.")
        if any(r.memory_method == "separate_passes" for r in measured):
            sentences.append("On the CPU it was recorded in passes apart from the timed ones.")
    if predicted:
        sentences.append(
            "Figures marked as predicted were not measured. They come from tracing the step on "
            f"tensors without data, for {_each(predicted, lambda r: r.environment['device_name'])}"
            ", and leave out library workspaces and fragmentation."
        )
    if older := [r for r in results if "read_from" in r.environment]:
        sentences.append(
            f"The figures of {_each(older, lambda r: r.config['model']['label'])} are from another "
            "script, whose method is not recorded; any spread is computed from its raw runs."
        )
    return " ".join(sentences)


def _precision(result: Result) -> str:
    name = result.environment["precision"]
    return name if name == "fp32" else f"{name} autocast"


def _hardware(result: Result) -> str:
    setting, ranks = result.environment, result.config["hardware"].get("devices", 1)
    chip = setting["device_name"]
    if setting["device"] == "cpu":
        chip += f" with {counted(setting['threads'], 'thread')}"
    return f"{ranks} data-parallel ranks of {chip}" if ranks > 1 else chip


def _processes(result: Result) -> str:
    rounds = result.time_rounds_s.n if result.time_rounds_s else 1
    return "a fresh process" if rounds == 1 else f"{rounds} fresh processes"


def _each(results: Iterable[Result], read: Callable[[Result], Any]) -> str:
    values = list(dict.fromkeys(map(read, results)))
    if len(values) > 3 and all(isinstance(value, int) for value in values):
        return f"{min(values)} to {max(values)}"
    return " or ".join(map(str, values))
