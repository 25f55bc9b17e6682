"""The operating system's scheduling of the threads that do a server's heavy work."""

import os
import sys
import threading

# Beside a busy process of normal priority, work slows by a factor of 1 + 1.25 ** increment.
_NICENESS_INCREMENT = 1


def lower_thread_priority() -> None:
    """Permanently lower the calling thread's priority. Only Linux has per-thread niceness."""
    if sys.platform == "linux":
        niceness = os.getpriority(os.PRIO_PROCESS, os.getpid()) + _NICENESS_INCREMENT
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), niceness)
