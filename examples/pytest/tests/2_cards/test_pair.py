import os
import socket


def test_it_has_two_cards() -> None:
    assert len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) == 2


def test_its_port_is_free() -> None:
    port = int(os.environ["MASTER_PORT"])
    with socket.create_server(("127.0.0.1", port)) as server:
        assert server.getsockname()[1] == port
