import sys

import pytest

from runner.config import plugins


@pytest.fixture(autouse=True)
def _without_lasting_plugins(tmp_path_factory):
    plugins.load_installed()
    count, modules = len(plugins.ADDITIONS), set(sys.modules)
    yield
    plugins.forget(count)
    for name in set(sys.modules) - modules:
        if str(tmp_path_factory.getbasetemp()) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]
