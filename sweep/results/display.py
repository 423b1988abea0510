"""A result as a prompt or a notebook shows it."""

import html
from typing import Any


def as_text(result: Any) -> str:
    return f"<Result {result.status}>"


def as_html(result: Any) -> str:
    return f"<code>{html.escape(as_text(result))}</code>"
