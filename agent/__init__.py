"""The supervisor that runs in a training pod. It uses only the standard library of Python 3.8 and later."""

import sys

# Every Python can read this file, which is not true of the others.
if sys.version_info < (3, 8):  # noqa: UP036
    sys.exit("shunter-agent: the image has Python " + sys.version.split()[0] + ", and the agent needs 3.8 or later")
