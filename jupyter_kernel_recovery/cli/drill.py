"""`drill`: real faults in a scratch kernel. The kernel inflicts them, so no other is touched."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import websocket

from ..core.wire import to_json
from .client import RECOVERY, Api, Connection, HttpError
from .report import Report, Trouble, table
from .servers import mode_of, running_servers

_SETUP = "import ctypes, os, subprocess, sys, threading, time"
_DEATHS = {
    "killed in a cell": ("os.kill(os.getpid(), 9)", "killed"),
    "killed while idle": ("threading.Timer(0.3, os.kill, (os.getpid(), 9)).start()", "killed"),
    "segmentation fault": ("ctypes.c_int.from_address(0).value", "crashed"),
    "exit code 23": ("os._exit(23)", "quit"),
}
_SUSPEND = """import ctypes, sys, time
kernel = ctypes.c_void_p(ctypes.windll.kernel32.OpenProcess(0x800, False, int(sys.argv[1])))
ctypes.windll.ntdll.NtSuspendProcess(kernel)
time.sleep(5)
ctypes.windll.ntdll.NtResumeProcess(kernel)"""
_FREEZE = f"""if os.sep == "/":
    subprocess.Popen("kill -STOP {{0}}; sleep 5; kill -CONT {{0}}".format(os.getpid()), shell=True)
else:
    subprocess.Popen([sys.executable, "-c", {_SUSPEND!r}, str(os.getpid())])"""
_FILL = "filler = []\nfor _ in range(440): filler.append(b'x' * {step}); time.sleep(0.01)"


@dataclass(frozen=True)
class Outcome:
    fault: str = ""
    noticed: bool = False
    explained: bool = False
    recovered: bool = False
    detail: str = ""


def run(port: int | None, kernel_name: str, *, memory: bool) -> Report:
    api = _choose_server(port)
    specs = api.call("GET", "api/kernelspecs")["kernelspecs"]
    if (
        not specs.get(kernel_name, {})
        .get("spec", {})
        .get("language", "")
        .lower()
        .startswith("python")
    ):
        raise Trouble(f"That server has no Python kernelspec named {kernel_name!r}. Use --kernel.")
    drills: dict[str, Callable[[Connection], Outcome]] = {
        **{
            name: partial(_death, code=code, cause=cause) for name, (code, cause) in _DEATHS.items()
        },
        "frozen": _freeze,
        "connection dropped": _dropped_connection,
        **({"memory filled": _fill_memory} if memory else {}),
    }
    kernel, outcomes = api.start_kernel(kernel_name), []
    try:
        with contextlib.closing(kernel.connect()) as client:
            for name, drill in drills.items():
                try:
                    _prepare(client)
                    outcomes.append(replace(drill(client), fault=name))
                except (OSError, HttpError, websocket.WebSocketException) as error:
                    outcomes.append(Outcome(name, detail=f"{type(error).__name__}: {error}"[:200]))
    finally:
        kernel.shutdown()
        for incident in kernel.incidents():
            api.call("PATCH", f"{RECOVERY}/incidents/{incident['id']}", {"acknowledged": True})
    ok = all(o.noticed and o.explained and o.recovered for o in outcomes)
    rows = [
        (
            o.fault,
            *("yes" if done else "NO" for done in (o.noticed, o.explained, o.recovered)),
            o.detail,
        )
        for o in outcomes
    ]
    lines = table([("FAULT", "NOTICED", "EXPLAINED", "RECOVERED", ""), *rows])
    return Report({"ok": ok, "faults": to_json(outcomes)}, lines, ok)


def _choose_server(port: int | None) -> Api:
    servers = {p: api for p, api in running_servers().items() if port in (None, p)}
    if not servers:
        raise Trouble(f"No Jupyter server of yours is running{f' on port {port}' if port else ''}.")
    if len(servers) > 1:
        raise Trouble(f"Choose a server with --port: {', '.join(map(str, servers))}.")
    (api,) = servers.values()
    mode = mode_of(api)
    if mode["mode"] not in ("full", "partial"):
        raise Trouble(f"That server cannot be drilled: {mode['detail']}.")
    return api


def _prepare(client: Connection) -> None:
    kernel = client.kernel
    if kernel.until(lambda h: h["phase"] in ("running", "stopped"))["phase"] == "stopped":
        kernel.action("restart")
    if (answer := client.run(_SETUP)).status != "ok":
        raise Trouble(f"The scratch kernel cannot run a cell. {answer.error}")


def _death(client: Connection, code: str, cause: str) -> Outcome:
    kernel = client.kernel
    count = int(client.run("marker = 42").replies[0]["execution_count"])
    health = kernel.until(
        lambda h: h["snapshot_detail"] or (h["snapshot"] or {}).get("as_of") == count
    )
    number = len(kernel.incidents()) + 1
    client.run(code)
    incident = kernel.incident(number)
    if incident["recovery"]["state"] != "recovered":
        return Outcome("", True, incident["cause"] == cause, False, incident["recovery"]["reason"])
    back = client.run("globals().get('marker')").text == "42"
    words = "variables restored" if back else health["snapshot_detail"] or "variables NOT restored"
    return Outcome("", True, incident["cause"] == cause, back or not health["snapshot"], words)


def _freeze(client: Connection) -> Outcome:
    kernel, pid = client.kernel, client.kernel.health()["pid"]
    cell = client.submit(_FREEZE)
    detail = kernel.until(verdict="unverifiable")["detail"]
    client.wait(cell)
    is_told = "stopped" in detail
    return Outcome("", True, is_told, kernel.until(verdict="live")["pid"] == pid, "same kernel")


def _dropped_connection(client: Connection) -> Outcome:
    kernel, number = client.kernel, len(client.kernel.incidents())
    cell = client.begin("time.sleep(0.5); print('unseen')")
    client.close()
    with contextlib.closing(kernel.connect()) as other:
        other.run("None")
    client.reconnect()
    whole = client.wait(cell).stream() == "begun\nunseen\n"
    return Outcome("", True, len(kernel.incidents()) == number, whole, "not taken for a death")


def _fill_memory(client: Connection) -> Outcome:
    memory = client.kernel.until(lambda health: health["memory"])["memory"]
    if memory["limit_source"] not in ("cgroup", "memory_limit"):
        return Outcome(detail="not run: with no enforced limit, it would fill the whole machine")
    step = max(2**20, memory["limit_bytes"] // 400)
    # Bounded, for a guard that only warns about a limit that nothing else enforces.
    error = client.run(_FILL.format(step=step)).error
    alive = client.run("filler = None; 1 + 1").text == "2"
    return Outcome("", bool(error), "memory" in error, alive, error.partition(":")[0])
