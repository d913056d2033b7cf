"""Runs the `console` blocks of a manual page. In expected output, `...` is a wildcard."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import ServiceProcess

DEFAULT_URL = "http://127.0.0.1:8765"


def find_code_blocks(page_text, language):
    return re.findall(rf"```{language}\n(.*?)```", page_text, re.S)


def run_console_blocks(page_text, working_directory, polled_prefixes=()):
    """Run each command in order, with the service of `streamer run` in the background.

    A command that ends with ` &` runs in the background until the end of the page.
    A command that starts with one of `polled_prefixes` is repeated until its output matches.
    """
    transcript = "".join(find_code_blocks(page_text, "console"))
    steps = [step.split("\n", 1) for step in re.split(r"^\$ ", transcript, flags=re.M)[1:]]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    url = None
    with ExitStack() as stack:
        for command, expected_output in steps:
            if command.startswith("streamer run "):
                service = ServiceProcess(
                    working_directory / "shop-state", "--config", working_directory / "shop.toml"
                )
                url = environment["STREAMER_URL"] = stack.enter_context(service).url
                continue
            if command.endswith(" &"):
                arguments = shlex.split(command.removesuffix(" &"))
                process = subprocess.Popen(arguments, cwd=working_directory, env=environment)
                stack.enter_context(process)
                stack.callback(process.kill)
                continue
            fragments = expected_output.replace(DEFAULT_URL, str(url)).split("...")
            pattern = re.compile(".*".join(map(re.escape, fragments)), re.S)
            deadline = time.monotonic() + 60 * command.startswith(polled_prefixes)
            command = command.replace(DEFAULT_URL, str(url))
            while not pattern.fullmatch(
                output := _run_shell(command, working_directory, environment)
            ):
                assert time.monotonic() < deadline, f"$ {command}\n{output}"
    assert url, "the page has no `streamer run` command"


def _run_shell(command, working_directory, environment):
    output = subprocess.run(
        command,
        shell=True,
        cwd=working_directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    output = re.sub(r"(?m)^(Compiling .*|.* \(\d+ s\))\n", "", output)
    return output.rstrip("\n") + "\n" * bool(output)
