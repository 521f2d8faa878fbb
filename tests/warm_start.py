"""`graphrobust`, `python` and `dask` commands that are forks of a process with its imports done.

Importing torch and PyG is most of a small example's time. Each command is still a process of its
own, with the caller's streams, folder and environment. It ends when the command is killed.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager
from pathlib import Path

LIBRARIES = (
    "torch_geometric.nn",
    "sklearn.metrics",
    "sklearn.model_selection",
    "torch._dynamo",
    "torch.export._trace",
    "matplotlib.backends.backend_pdf",
    "networkx",
)
SHARED = "GRAPHROBUST_TESTS_WARM_COMMANDS"
CLIENT = """
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as server:
    server.connect(os.path.join(os.path.dirname(sys.argv[0]), "socket"))
    call = [os.path.basename(sys.argv[0]), sys.argv[1:], os.getcwd(), dict(os.environ)]
    socket.send_fds(server, [json.dumps(call).encode()], [0, 1, 2])
    sys.exit(int(server.recv(8) or 255))
"""


@contextmanager
def warm_commands():
    """Gives a folder to put first on the PATH. Processes started meanwhile get the same one."""
    if SHARED in os.environ:
        yield Path(os.environ[SHARED])
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "client.py").write_text(f"#!{sys.executable} -IS{CLIENT}")
        (folder / "client.py").chmod(0o755)
        for command in ("graphrobust", "python", "dask"):
            (folder / command).symlink_to("client.py")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "socket"))
            listener.listen()
            server = subprocess.Popen([sys.executable, "-P", __file__], stdin=listener)
        try:
            subprocess.run([folder / "graphrobust", "--version"], capture_output=True, check=True)
            os.environ[SHARED] = name
            yield folder
        finally:
            os.environ.pop(SHARED, None)
            server.kill()
            server.wait()


class Command(socketserver.BaseRequestHandler):
    def handle(self):
        message, streams, *_ = socket.recv_fds(self.request, 2**20, 3)
        command, arguments, folder, environment = json.loads(message)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = None  # or TMPDIR would be the server's
        threading.Thread(target=self.end_with_client, daemon=True).start()
        status = status_of(command, arguments)
        sys.stdout.flush()
        sys.stderr.flush()
        self.request.send(str(status).encode())

    def end_with_client(self):
        self.request.recv(1)
        os.kill(os.getpid(), signal.SIGKILL)


def status_of(command, arguments):
    try:
        if command == "python":
            sys.argv = arguments
            sys.path.insert(0, str(Path(arguments[0]).absolute().parent))
            runpy.run_path(arguments[0], run_name="__main__")
        else:
            sys.argv = [command, *arguments]
            importlib.import_module(f"{command}.__main__").main()
    except SystemExit as ending:
        return ending.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


def serve():
    gc.disable()
    from numba.core.registry import cpu_target

    import graphrobust

    own = [each.name for each in pkgutil.walk_packages(graphrobust.__path__, "graphrobust.")]
    for name in (*LIBRARIES, *own):
        importlib.import_module(name)
    cpu_target.target_context.refresh()  # which precedes the first call of a compiled loop
    gc.freeze()  # or each fork would copy every page to walk it
    gc.enable()
    server = Server(None, Command, bind_and_activate=False)
    server.socket = socket.socket(fileno=os.dup(0))
    server.serve_forever()


if __name__ == "__main__":
    serve()
