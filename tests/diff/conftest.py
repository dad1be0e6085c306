from tests.capture.conftest import trace_folder  # noqa: F401
