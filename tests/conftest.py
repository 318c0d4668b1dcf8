import signal

import pytest

pytest.register_assert_rewrite("expectations", "support")

from support import Workplace, require_python  # noqa: E402

# A shell starts background jobs with SIGINT ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def work(tmp_path):
    return Workplace(tmp_path)


@pytest.fixture(params=["3.10", "3.11", "3.12", pytest.param("3.13", marks=pytest.mark.slow), "3.14"])
def python(request):
    """Each supported Python, none of which has memwhy or torch installed."""
    return require_python(request.param)
