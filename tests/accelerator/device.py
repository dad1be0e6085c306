"""The device that the tests' scripts run on: TENSORSIGHT_TEST_DEVICE, or else the CPU."""

import importlib
import os

DEVICE = os.environ.get("TENSORSIGHT_TEST_DEVICE", "cpu")
DEVICE_NAME = DEVICE if DEVICE == "cpu" else f"{DEVICE}:0"  # as a trace has it

if DEVICE == "sim":
    importlib.import_module("tests.accelerator.simdev")
