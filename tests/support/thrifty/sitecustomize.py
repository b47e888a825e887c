"""On PYTHONPATH, this spares a short-lived process the garbage collections of import and exit."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
