"""What the fork server imports. Anywhere else, importing this does nothing."""

import atexit
import gc
import os
from importlib import import_module

from cohort_engine.engine.cluster.forking import MODULES_VARIABLE

if (modules := os.environ.pop(MODULES_VARIABLE, None)) is not None:
    gc.disable()
    try:
        for name in ("distributed", *modules.split()):
            import_module(name)
    finally:
        gc.freeze()  # Collections would otherwise copy every shared page into every worker.
        gc.enable()
    atexit.register(os._exit, 0)  # Taking the libraries apart would keep the terminal waiting.
