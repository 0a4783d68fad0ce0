"""Fits a line, slowly, and reports its progress with the kubeflow SDK."""

import argparse
import time

from kubeflow.trainer import update_trainjob_status

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
steps = parser.parse_args().steps

STEP_SECONDS = 0.1
slope = 0.0
for step in range(steps):
    error = slope - 3
    slope -= 0.1 * error
    # Calling on every step is fine: the SDK sends at most one report in five seconds.
    update_trainjob_status(
        progress_percent=100 * step // steps,
        estimated_remaining_seconds=round((steps - step) * STEP_SECONDS),
        metrics={"loss": f"{error**2:.6f}"},
    )
    time.sleep(STEP_SECONDS)

# That limit would drop the last report too, so try until one is sent.
for _ in range(7):
    if update_trainjob_status(progress_percent=100, estimated_remaining_seconds=0, metrics={"slope": f"{slope:.1f}"}):
        break
    time.sleep(1)
