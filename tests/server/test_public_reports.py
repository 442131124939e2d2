"""The mechanisms of public reports of dead and stuck kernels, each in a small input of our own.

A key is the report's place on GitHub. Where a library is not needed for the mechanism, its message
and its way of ending are imitated. The words that each must get are model-labelled.

The mechanisms of these reports have their tests beside others of their kind:
- test_diagnosis.py: theislab/single-cell-tutorial/issues/4, tensorflow/tensorflow/issues/22434,
  ypwhs/DogBreed_gluon/issues/3, jupyter/help/issues/418, ipython/ipykernel/issues/512,
  nteract/papermill/issues/511
- test_reasons.py: jupyter-xeus/xeus-python-wheel/issues/28
- test_trouble.py: jupyter/notebook/issues/2831, spyder-ide/spyder/issues/26312
- test_stack.py: microsoft/vscode-jupyter/issues/1625, ipython/ipython/issues/10516
- core/test_classify.py: alihaydaroglu/suite3d/issues/51
"""

import pytest
from scenes import IPYKERNEL, trouble

from tests.support.client import eventually
from tests.support.server import add_kernelspec

pytestmark = pytest.mark.usefixtures("linux")

ABORT = "os.abort()"
IMPORTS = (
    "import asyncio, ctypes, multiprocessing, os, queue, threading, time; libc = ctypes.PyDLL(None)"
)


def says(descriptor, text, ending=ABORT):
    return f"os.write({descriptor}, {text.encode()!r}); {ending}"


#: The cell, the cause, and what the summary and the advice must hold.
DEATHS = {
    "labsyspharm/scimap/issues/112": (
        says(
            2,
            "qt.qpa.xcb: could not connect to display\n"
            'qt.qpa.plugin: Could not load the Qt platform plugin "xcb" in "" even though it was found.\n\n'
            "Available platform plugins are: minimal, offscreen, xcb.\n",
        ),
        ("crashed", "could not connect to display", "QT_QPA_PLATFORM=offscreen"),
    ),
    "pyvista/pyvista/issues/155": (
        says(2, "ERROR: In a.cxx, line 452\nvtkXOpenGLRenderWindow: bad X server connection."),
        ("crashed", "bad X server connection", "no display"),
    ),
    "jupyter/notebook/issues/3532": (
        "libc.malloc.restype = ctypes.c_void_p; at = libc.malloc(4000)\n"
        "ctypes.memset(at - 8, 7, 8); libc.free(ctypes.c_void_p(at))",
        ("crashed", "Its last words: ", "out of bounds"),
    ),
    "bcdev/jpy/issues/110": (
        says(
            1,
            "#\n# A fatal error has been detected by the Java Runtime Environment:\n#\n"
            "#  SIGSEGV (0xb) at pc=0x7f11, pid=411\n#\n# JRE version: 17\n# Problematic frame:\n"
            "# C  [jpy.so+0x121d2]\n#\n# An error report file with more information is saved as:\n"
            "# hs_err_pid411.log\n#\n# If you would like to submit a bug report, please visit:\n",
        ),
        ("crashed", "Problematic frame: C [jpy.so+0x121d2] hs_err_pid411.log", "last words"),
    ),
    "toshiyan/cmblensplus/issues/1": (
        says(2, "STOP the observed spectrum is zero\n", "libc.exit(0)"),
        ("quit", "the observed spectrum is zero", "wrote those words"),
    ),
    "xgcm/aerobulk-python/issues/4": (
        says(1, " *** E R R O R :\n all is masked!\n check the units\n\n", "libc.exit(0)"),
        ("quit", "all is masked! check the units", "wrote those words"),
    ),
    "scverse/cellrank/issues/279": (
        says(
            2,
            "[0]PETSC ERROR: Caught signal number 11 SEGV: Segmentation Violation\n"
            + "[0]PETSC ERROR: more\n" * 9
            + "system msg for write_line failure : Bad file descriptor\n",
            "libc.exit(59)",
        ),
        ("crashed", "Segmentation Violation", "last words"),
    ),
    "jupyter/notebook/issues/4400": ("exit()", ("quit", "exit code 0", "To stop only a cell")),
    "NygenAnalytics/scarf/issues/181": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        + says(
            2,
            "Numba workqueue threading layer is terminating: Concurrent access has been detected.\n",
            "ThreadPoolExecutor().submit(os.abort).result()",
        ),
        ("crashed", "Concurrent access has been detected", "Compiled code ended the kernel"),
    ),
    "open-atmos/PySDM/issues/286": (
        "libc['__assert_fail'](b'Opcode < NumOpcodes', b'MCInstrInfo.h', 45, b'get')",
        ("crashed", "Assertion `Opcode < NumOpcodes' failed", "update that library"),
    ),
    "TRIQS/triqs/issues/384": (
        "libc.div(1, 0); libc['raise'](8)",
        ("crashed", "arithmetic error", "what was passed"),
    ),
    "tensorflow/tensorflow/issues/8309": (
        says(
            2, "E a.cc:385] could not create cudnn handle\nF b.cc:605] Check failed: algorithms\n"
        ),
        ("crashed", "could not create cudnn handle F b.cc:605] Check failed", "last words"),
    ),
}
#: The package that fails as the kernel imports it, its error, and what the advice must hold.
STARTS = {
    "jupyter/notebook/issues/3434": ("IPython", "No module named 'IPython'", "has no `IPython`"),
    "passagemath/passagemath/issues/949": (
        "zmq",
        "_zmq.abi3.so: undefined symbol: zmq_join",
        "`_zmq.abi3.so` is missing, or is not the version",
    ),
}
#: The cell, whether Stop is pressed, the kind of trouble, and what its words must hold.
TROUBLES = {
    "jupyter/notebook/issues/5261": (
        "def cube(n): return n**3\nmultiprocessing.get_context('spawn').Pool(1).map(cube, [1])",
        (False, "worker_died", "can only use functions from a module"),
    ),
    "man-group/ArcticDB/pull/2486": (
        "libc.dprintf(2, b'%s', b'note\\n' * 10**6)",
        (True, "ignores_interrupt", "capture_fd_output"),
    ),
}
#: Waits that may be meant, and so are no trouble. The stack has to say what they are.
WAITS = {
    "jupyter/notebook/issues/3106": ("os.fork() and os.wait()", "waiting for a child process"),
    "facebookresearch/CrypTen/pull/37": (
        "lock = threading.Lock(); lock.acquire(); p = multiprocessing.Process(target=lock.acquire); p.start(); p.join()",
        "waiting for a child process, while a child process is waiting for a lock",
    ),
    "ipython/ipython/issues/8554": ("q = queue.Queue(); q.put(1); q.join()", "waiting for a lock"),
}


@pytest.mark.parametrize("report", DEATHS)
def test_death(kernel, client, report):
    code, (cause, summary, advice) = DEATHS[report]
    client.submit(f"{IMPORTS}\n{code}")
    incident = kernel.incident()
    assert incident["cause"] == cause
    assert summary in incident["summary"]
    assert advice in incident["advice"]
    assert "concurrent" not in incident["advice"]


@pytest.mark.parametrize("report", STARTS)
def test_failed_start(server, tmp_path, report):
    package, error, advice = STARTS[report]
    (tmp_path / f"{package}.py").write_text(f"raise ImportError({error!r})")
    add_kernelspec(server.home, package.lower(), IPYKERNEL, env={"PYTHONPATH": str(tmp_path)})
    incident = server.api.start_kernel(package.lower()).incident()
    assert error in incident["summary"]
    assert advice in incident["advice"]


@pytest.mark.parametrize("report", TROUBLES)
def test_trouble(kernel, client, report):
    code, (is_stopped, kind, words) = TROUBLES[report]
    client.run(IMPORTS)
    client.submit(code)
    if is_stopped:
        eventually(lambda: "full" in kernel.stack()["activity"], "the hang")
        kernel.action("interrupt")
    assert words in trouble(kernel, kind)["advice"]
    kernel.route("POST", "restart", {"restore": None})


def test_tab_completion_that_holds_up_cells(kernel, client):
    """jupyter/notebook/issues/2435"""
    client.run("import time\nclass Wide:\n    def __dir__(self): time.sleep(999)\ntable = Wide()")
    client.send("complete_request", {"code": "table.", "cursor_pos": 6})
    cell = client.submit("1 + 1")
    assert "tab completion, which an interrupt ends" in trouble(kernel, "not_answering")["advice"]
    kernel.action("interrupt")
    assert client.wait(cell).text == "2"
    kernel.until(trouble=None)


@pytest.mark.parametrize("report", WAITS)
def test_wait(kernel, client, report):
    code, activity = WAITS[report]
    client.run(IMPORTS)
    client.submit(code)
    eventually(lambda: activity in kernel.stack()["activity"], activity)
    assert (kernel.stack()["frames"][0]["source"], kernel.health()["trouble"]) == (code, None)
    kernel.route("POST", "restart", {"restore": None})
