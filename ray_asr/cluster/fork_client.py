"""The embedded Ray's worker executable: `fork_client.py SOCKET SCRIPT ARGUMENT...`.

It asks the fork server to run SCRIPT, and exits when that process does. It imports no package.
"""

import json
import os
import socket
import sys


def run_script(address: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
            socket.send_fds(connection, [b"\0"], [0, 1, 2])
            request = [arguments, dict(os.environ), os.getcwd(), os.getpgrp()]  # noqa: PTH109
            connection.sendall(json.dumps(request).encode() + b"\n")
            has_started = connection.recv(1)
        except OSError:
            has_started = b""
        if not has_started:  # the server has died
            os.execv(sys.executable, [sys.executable, *arguments])
        connection.recv(1)


if __name__ == "__main__":
    run_script(*sys.argv[1:])
