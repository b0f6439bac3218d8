"""Running tensorport and its peers' programs."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]


def run(command: Command, **environment: str) -> subprocess.CompletedProcess[str]:
    """A program that fails raises an error with the end of what it said."""
    done = subprocess.run(
        command,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip()[-2000:] or f"exit status {done.returncode}")
    return done


def output_of(command: Command, **environment: str) -> str:
    return run(command, **environment).stdout


def resident_bytes(usage: Any) -> int:
    """The peak memory in a program's resource usage."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def open_device(tensorport: Path, name: str) -> dict[str, Any]:
    """What `tensorport devices` says of the device that a name opens."""
    listing = json.loads(output_of([tensorport, "devices", "--json"], TENSORPORT_DEVICE=name))
    device = next((device for device in listing["devices"] if device["auto"]), None)
    if device is None:
        raise SystemExit(f"`{name}` opens no device; `tensorport devices` says why")
    if device["name"].partition(":")[2] not in ("", "0"):
        raise SystemExit("the peers use the first card; hide the others from all of them")
    return device


def is_gpu(device: dict[str, Any]) -> bool:
    return device["class"] not in ("cpu", "software-gpu")


def add_programs(parser: argparse.ArgumentParser) -> None:
    """The options that say where tensorport and llama.cpp are."""

    def absolute(text: str) -> Path:
        return Path(text).absolute()

    parser.add_argument("--tensorport", type=absolute, required=True, metavar="PROGRAM")
    parser.add_argument(
        "--llama-cpp", type=absolute, metavar="FOLDER", help="its programs (default: build them)"
    )
