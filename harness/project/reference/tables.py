"""Markdown tables."""


def header(*titles):
    return f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|"


def row(name, *texts):
    """The first cell is shown as code."""
    cells = (" ".join((cell or "").split()).replace("|", "\\|") for cell in (f"`{name}`", *texts))
    return f"| {' | '.join(cells)} |"


def as_code(names):
    return ", ".join(f"`{name}`" for name in names)
