import os


def test_it_has_one_card() -> None:
    assert os.environ["CUDA_VISIBLE_DEVICES"].isdigit()
