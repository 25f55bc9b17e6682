"""The interval at which a waiting call reports progress and checks for cancellation."""

import random

_MEAN_SECONDS = 0.25
_generator = random.Random()  # in local mode, the global generator belongs to the user


def draw_poll_interval() -> float:
    """Without jitter, calls that started together would poll in bursts, which delay short calls."""
    return _MEAN_SECONDS * _generator.uniform(0.5, 1.5)
