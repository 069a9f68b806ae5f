"""`ray-asr sweep` for `ray job submit`. It takes the same flags."""

import sys

from ray_asr.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
