"""What only a real process shows: imports, signals, pipes, terminals and packaging."""

import os
import pty
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers import ROOT, shell


@pytest.mark.parametrize(
    "arguments", ["--help", "list", "generate --nodes 50", "attack --method dice --ratio 0.8"]
)
def test_light_commands_do_not_import_torch(arguments):
    run = shell(f"{sys.executable} -X importtime -m graphrobust {arguments}")
    imported = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert run.code == 0 and "typer" in imported and "torch" not in imported


def test_a_stage_does_not_import_the_reader_of_specs():
    stages = "; ".join(f"import graphrobust.cli.commands.{name}" for name in ("train", "evaluate"))
    run = shell(f"{sys.executable} -X importtime -c '{stages}'")
    assert "graphrobust.cli.tables" in run.err and "graphrobust.runner.spec" not in run.err


def test_help_imports_none_of_the_large_libraries():
    run = shell(f"{sys.executable} -X importtime -m graphrobust --help")
    imported = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "audit" in run.out and imported.isdisjoint({"numpy", "pydantic", "rich"})


def test_a_pipe_in_an_encoding_without_greek_letters_is_no_fault():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = shell("graphrobust list --table", env=environment, encoding="cp1252")
    assert run.code == 0 and "\\u03b1" in run.out


def test_a_file_that_a_users_code_leaves_open_is_flushed(small_file):
    Path("own.py").write_text(
        "LOG = open('log.txt', 'w')\n"
        "def attack(task):\n"
        "    LOG.write('called')\n"
        "    return [[0, 1]]\n"
    )
    run = shell(f"PYTHONPATH=. graphrobust attack {small_file} --method own:attack --ratio 0.1")
    assert run.code == 0 and Path("log.txt").read_text() == "called"


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["graphrobust", "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_ends_quietly(small_file):
    screen, terminal = pty.openpty()
    command = (
        f"graphrobust train {small_file} --model gcn --set epochs=9999999 --set patience=9999999"
    )
    process = subprocess.Popen(
        command.split(), stdout=terminal, stderr=terminal, env={**os.environ, "TERM": "xterm"}
    )
    os.close(terminal)
    shown = b""
    while b"Training gcn" not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert b"Traceback" not in shown + os.read(screen, 65536)
    assert not Path("graphrobust-out").exists()
    os.close(screen)


def test_the_wheel_works_outside_the_checkout():
    assert shell(f"{sys.executable} -m build --wheel --no-isolation --outdir dist {ROOT}").code == 0
    zipfile.ZipFile(next(Path("dist").glob("*.whl"))).extractall("site")
    environment = {**os.environ, "PYTHONPATH": str(Path("site").absolute())}
    assert (
        "/site/"
        in shell("python -c 'import graphrobust; print(graphrobust.__file__)'", env=environment).out
    )
    assert shell("python -m graphrobust attack --method dice --ratio 0.8", env=environment).record[
        "default_graph"
    ]
