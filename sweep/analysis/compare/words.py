"""A comparison in words, for a terminal, a pull request or a page."""

from sweep.analysis.compare.comparison import ONE_ROUND_MARGIN, Comparison
from sweep.analysis.compare.intervals import Ratio
from sweep.analysis.tables import TextTable, markdown_text


def document(comparisons: list[Comparison], failures: list[str] | None, markdown: bool) -> str:
    """`failures` is None if there is no gate."""
    blocks = []
    for each in comparisons:
        lines = [verdict(each), *(f"Warning: {warning}" for warning in each.warnings)]
        if markdown:
            blocks += [
                f"### {markdown_text(title(each))}",
                *[table(each).markdown()] * bool(each.points),
            ]
            blocks += map(markdown_text, lines)
        else:
            blocks.append(
                "\n".join([title(each), *[table(each).text()] * bool(each.points), *lines])
            )
    if failures is not None:
        gate = f"Gate failed: {'; '.join(failures)}." if failures else "Gate passed."
        blocks.append(f"**{markdown_text(gate)}**" if markdown else gate)
    return "\n\n".join(blocks)


def title(comparison: Comparison) -> str:
    a, b = comparison.a, comparison.b
    if not (a and b):
        return f"{a or b}, on one side only"
    return f"{b}: B against A" if a == b else f"{b} against {a}"


def table(comparison: Comparison) -> TextTable:
    rows = [
        [
            str(point.x_value),
            _shown(point.time),
            _shown(point.memory),
            ""
            if point.status_a == point.status_b == "ok"
            else f"{point.status_b} against {point.status_a}",
        ]
        for point in comparison.points
    ]
    rows.append(["geometric mean", _shown(comparison.time), _shown(comparison.memory), ""])
    header = [comparison.points[0].x, "time ratio [95%]", "memory ratio [95%]", "status"]
    columns = 4 if any(row[3] for row in rows) else 3
    return TextTable(header[:columns], [row[:columns] for row in rows], left=(0, 3))


def verdict(comparison: Comparison) -> str:
    if not comparison.verdict:
        return "No verdict: no point has a time on both sides."
    said = f"Verdict: {comparison.verdict}"
    if comparison.interleaved:
        return f"{said}, from {comparison.rounds} interleaved rounds."
    if comparison.rounds > 1:
        return (
            f"{said}, from {comparison.rounds} rounds a side. They ran at different times, so a "
            "change in the machine counts as a change in the model."
        )
    return (
        f"{said}, but from one round. The intervals leave out the noise between processes, which "
        f"is often the larger, so nothing under {ONE_ROUND_MARGIN:.0%} is called a difference, and "
        "more may still be noise. Measure with rounds=8."
    )


def _shown(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    if ratio.low is None or ratio.high is None:
        return f"{ratio.value:.3f}"
    return f"{ratio.value:.3f} [{ratio.low:.3f}, {ratio.high:.3f}]"
