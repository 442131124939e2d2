"""Imports run one way between files. pyproject.toml has the order of the packages."""

import graphlib

import grimp
import pytest

PACKAGE = "jupyter_kernel_recovery"
INKERNEL = f"{PACKAGE}.agents.python.inkernel"
#: All of `supervision` that the server, headless use and the command line may see.
FACADE = {"supervisor", "clients", "events", "view", "errors", "services", "manager"}


@pytest.fixture(scope="module")
def imports():
    """It counts those under TYPE_CHECKING and inside functions."""
    graph = grimp.build_graph(PACKAGE, cache_dir=None)
    return {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}


def test_no_files_import_each_other_in_a_circle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_what_runs_in_a_kernel_imports_nothing_else_of_ours(imports):
    used = set().union(*(imports[name] for name in imports if name.startswith(INKERNEL)))
    assert used and all(name.startswith(INKERNEL) for name in used)


def test_callers_see_only_the_facade(imports):
    callers = [n for n in imports if n.split(".")[1:2] in (["server"], ["headless"], ["cli"])]
    used = {name for caller in callers for name in imports[caller] if ".supervision." in name}
    assert {name.rpartition(".")[2] for name in used} == FACADE
