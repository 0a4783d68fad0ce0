"""Results go to standard output as Markdown, and progress to standard error."""

import sys


def print_table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    print("\n".join([lines[0], "|---" + "|---:" * (len(header) - 1) + "|", *lines[1:], ""]), flush=True)


def progress(message):
    print(message, file=sys.stderr, flush=True)
