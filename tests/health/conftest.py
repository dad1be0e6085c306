from tests.capture.conftest import no_samples_by_time, trace_folder  # noqa: F401
