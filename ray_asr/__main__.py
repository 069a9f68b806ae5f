"""`python -m ray_asr`."""

import sys

from ray_asr.cli import main

sys.exit(main())
