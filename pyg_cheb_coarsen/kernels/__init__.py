"""Arrays in, arrays out: compiled CPU loops and the portable torch path."""

import os

FIRST_PROCESS = os.getpid()  # Any other that has this module was forked from it.
