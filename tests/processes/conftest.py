import itertools

import pytest

from support import Command


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts `fedmedi` as a process, which is ended with the module."""
    logs, numbers, commands = tmp_path_factory.mktemp("logs"), itertools.count(), []

    def start_one(*arguments, **options):
        commands.append(Command(logs / f"{next(numbers)}.log", *arguments, **options))
        return commands[-1]

    yield start_one
    for command in commands:
        command.stop()
