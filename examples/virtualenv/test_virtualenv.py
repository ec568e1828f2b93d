import sys
from pathlib import Path


def test_the_environment_is_active() -> None:
    assert Path(sys.prefix) == Path(".venv").resolve()
