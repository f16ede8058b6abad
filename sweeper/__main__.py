"""The program `sweeper`."""

import signal
import sys

from sweeper.worker.signals import end_on_signal


def main() -> int:
    # First, since a container would ignore a SIGTERM that came while the rest was loading.
    end_on_signal(signal.SIGTERM)
    from sweeper import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
