import os
from pathlib import Path


def test_the_environment_is_active() -> None:
    assert Path(os.environ["CONDA_PREFIX"]) == Path("env").resolve()
