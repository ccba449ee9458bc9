"""The `gradwire` command."""

import os
import signal
import sys

from gradwire import _core


def main() -> int:
    # Python's handlers would keep the command alive after Ctrl-C, or after its reader has gone.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.main([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
