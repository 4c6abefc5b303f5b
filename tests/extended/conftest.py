"""Tests that need tools which CI does not build. They have the acceptance suite's fixtures."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from acceptance.conftest import *  # noqa: F403
