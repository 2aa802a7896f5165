"""The kerncast command."""

import signal
import sys

from kerncast import _native


def main() -> int:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # With -m, a child would import whatever is called kerncast in the working folder.
    return _native.main([sys.executable, __file__], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
