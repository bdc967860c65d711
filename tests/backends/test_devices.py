"""Runs `device_checks.py` on a pretend accelerator, or on the one in $FORMCAST_TEST_DEVICE."""

import os
import subprocess
import sys
from pathlib import Path


def test_the_back_end_on_an_accelerator():
    # In a process of its own, since torch cannot be rid of the pretend device.
    checks = Path(__file__).with_name("device_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", checks]
    environment = {"FORMCAST_TEST_DEVICE": "pretend", **os.environ}
    assert subprocess.run(command, env=environment).returncode == 0
