"""The patterns that `progress-pattern` knows by name.

The agent searches each line of output, where a carriage return also ends a line. A group keeps its last value until a
later line sets it, so a pattern may have one alternative for each kind of line.
"""

from collections.abc import Mapping

_NUMBER = r"[-+]?(?:nan|inf|\d+(?:\.\d*)?(?:e[-+]?\d+)?)"

# A bar inside another, such as that of an evaluation, ends by moving the cursor back up, and so does not match this.
_END_OF_OUTERMOST_BAR = r"\]\s*$"

# Lightning and tqdm print metrics after the rate, as in `[00:02<00:08, 4.1it/s, train_loss=0.25]`.
_TIMES_AND_LOSS = rf"\[[^\]]*?(?:, (?:train[_/])?loss(?:_step)?=(?P<loss>{_NUMBER})[^\]]*)?{_END_OF_OUTERMOST_BAR}"

PATTERNS: Mapping[str, str] = {
    # The Trainer's bar has no title, unlike those that map a data set or load and write weights.
    "transformers": (
        rf"^ *\d+%\|[^|]*\| (?P<step>\d+)/(?P<total>\d+) \[[^\]]*{_END_OF_OUTERMOST_BAR}"
        rf"|\{{'loss': '?(?P<loss>{_NUMBER})"
    ),
    # The bar starts again in each epoch, so its total says nothing about the end of the run.
    "lightning": rf"^Epoch (?P<epoch>\d+): +(?:\d+%)?\|[^|]*\| (?P<step>\d+)/(?:\d+|\?) {_TIMES_AND_LOSS}",
    "tqdm": rf"\| (?P<step>\d+)/(?P<total>\d+) {_TIMES_AND_LOSS}",
}
