"""`make soak` runs the fault tests long. Otherwise they are short enough for every commit."""

import os

IS_SOAK = bool(os.environ.get("ONWARD_SOAK"))


def sized(short, long):
    return long if IS_SOAK else short
