"""The gateway is a Jupyter server with this extension, so its users get all of it."""

import contextlib
import json
import os
import re
import signal
import urllib.request

import pytest
from scenes import FOREVER, check, kill, saved

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from jupyter_kernel_recovery.server.operations import OPERATIONS
from tests.support.client import Api, eventually
from tests.support.lab import write_notebook


def open_notebook(server, path, *cells):
    if cells:
        write_notebook(server.root / path, cells)
    kernel = server.api.start_kernel(path=path)
    return kernel, kernel.connect()


def status_of(api, method, path):
    try:
        api.call(method, path, None if method in ("GET", "DELETE") else {})
    except HttpError as error:
        return error.status
    return 200


def test_death_is_answered_explained_and_repaired(pair, server, kernel, client, folder):
    status = server.api.call("GET", f"{RECOVERY}/status")
    there = pair.far.api.call("GET", f"{RECOVERY}/status")["features"]
    assert (status["mode"], [f["works"] for f in status["features"]]) == (
        "full",
        [f["works"] for f in there],
    )
    saved(client, "x = 41")
    with contextlib.closing(server.api.socket("api/events/subscribe")) as events:
        running, queued = client.begin(FOREVER), client.submit("y = 1")
        kill(kernel)
        while "incident:" not in (event := json.loads(events.recv()))["schema_id"]:
            pass
    assert "SIGKILL" in client.wait(running).error
    assert client.wait(queued).status == "aborted"
    incident, path = kernel.incident(), f"{folder.name}/test.ipynb"
    assert (incident["id"], incident["cause"]) == (event["id"], "killed")
    assert incident["paths"] == event["paths"] == [path]
    assert server.api.call("GET", f"{RECOVERY}/incidents?path={path}")["incidents"] == [incident]
    check(client, "x == 41", "'y' not in globals()")
    route = f"{RECOVERY}/incidents/{incident['id']}"
    assert server.api.call("PATCH", route, {"acknowledged": True})["acknowledged"]

    saved(client, "x = 42")
    kernel.action("restart")
    check(client, "'x' not in globals()")
    kernel.route("POST", "restart", {"restore": kernel.route("GET", "snapshots")["before_restart"]})
    check(client, "x == 42")
    with pytest.raises(HttpError, match=r"409.*offer"):
        kernel.restore()
    assert len(kernel.incidents()) == 1


def test_routes_are_authorized_here_and_no_secret_crosses(pair, server, kernel):
    kernel.until(phase="running")
    for each in OPERATIONS:
        path = f"{RECOVERY}/" + re.sub(r"{\w+}", kernel.id, each.path)
        action = "read" if each.method == "GET" else "write"
        if (each.method, each.path.split("/")[-1]) != ("DELETE", "plan"):
            runs = each.path.endswith(("/plan", "/cells")) or each.method == "PUT"
            action = "execute" if runs else action
        assert status_of(server.api, each.method, f"{path}?deny={action}-kernels") == 403, each
        assert status_of(Api(server.api.url, ""), each.method, path) == 403, each

    url = f"{server.api.url}{RECOVERY}/kernels/{kernel.id}/cells?outputs=0&token={server.token}"
    request = urllib.request.Request(url, headers={"Cookie": "users=biscuit"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        assert pair.far.token not in f"{response.headers}{response.read()}"
        assert str(pair.far.port) not in str(response.headers.get_all("Set-Cookie"))
    assert f"{kernel.id}/cells?outputs=0" in pair.far.log
    assert "biscuit" not in pair.far.log
    assert server.token not in pair.far.log


def test_users_of_one_gateway_get_nothing_of_each_others(pair, server, near_server):
    other = near_server(pair.far)
    mine, my_client = open_notebook(server, "course.ipynb", "secret = 1")
    with contextlib.closing(other.api.socket("api/events/subscribe")) as events:
        theirs, their_client = open_notebook(other, "course.ipynb", "secret = 1")
        saved(my_client, "secret = 1", "c0")
        kill(mine)
        incident = mine.incident()
        kill(theirs)
        heard = ""
        while "incident:" not in heard:
            heard += events.recv()
    assert mine.id not in heard
    assert [
        i["kernel_id"] for i in other.api.call("GET", f"{RECOVERY}/incidents")["incidents"]
    ] == [theirs.id]
    assert [h["kernel_id"] for h in other.api.call("GET", f"{RECOVERY}/kernels")["kernels"]] == [
        theirs.id
    ]
    for method, route in (
        ("GET", f"kernels/{mine.id}"),
        ("GET", f"kernels/{mine.id}/cells"),
        ("POST", f"kernels/{mine.id}/snapshots"),
        ("GET", f"incidents/{incident['id']}"),
        ("GET", "guests"),
    ):
        assert status_of(other.api, method, f"{RECOVERY}/{route}") == 404, route

    saved(their_client, "theirs = 1", "c0")
    other.stop()
    mine.shutdown()
    mine, _ = open_notebook(server, "course.ipynb")
    assert all(each["variables"] == 0 for each in mine.route("GET", "snapshots")["snapshots"])
    assert mine.health()["offer"] is None


def test_work_is_offered_after_the_near_server_stops_or_is_killed(pair, near_server):
    def restored(path):
        kernel, client = open_notebook(server, path)
        kernel.until(lambda health: health["offer"])
        kernel.restore()
        assert [model["id"] for model in pair.far.api.call("GET", "api/kernels")] == [kernel.id]
        return client

    server = near_server(pair.far)
    kernel, client = open_notebook(server, "old.ipynb", "h = hash('text')")
    saved(client, "h = hash('text')", "c0")
    kill(kernel)
    incident = kernel.incident()
    saved(client, "x = 41", "c0")
    server.stop()

    server = near_server(pair.far)
    server.api.call("PATCH", "api/contents/old.ipynb", {"path": "new.ipynb"})
    listing = f"{RECOVERY}/incidents?path=new.ipynb"
    found = eventually(lambda: server.api.call("GET", listing)["incidents"], "its incident")
    assert [(each["id"], each["paths"]) for each in found] == [(incident["id"], ["new.ipynb"])]
    client = restored("new.ipynb")
    check(client, "x == 41", "h == hash('text')")
    saved(client, "x = 42", "c0")
    server.process.kill()
    eventually(lambda: not pair.far.api.call("GET", "api/kernels")[0]["connections"], "its end")

    server = near_server(pair.far)
    check(restored("new.ipynb"), "x == 42", "h == hash('text')")


def test_gateway_may_come_up_late_and_be_lost(serve, near_server, tmp_path):
    far = serve(home=tmp_path / "far")
    again = {"home": tmp_path / "far", "port": far.port, "token": far.token}
    far.stop()
    server = near_server(far)
    status = server.api.call("GET", f"{RECOVERY}/status")
    assert (status["mode"], {f["works"] for f in status["features"]}) == ("partial", {False})
    assert "cannot be reached" in status["detail"]

    far = serve(**again)
    assert server.api.call("GET", f"{RECOVERY}/status")["mode"] == "full"
    kernel, client = open_notebook(server, "a.ipynb", "x = 41")
    pid = saved(client, "x = 41", "c0") and kernel.health()["pid"]
    running = client.begin(FOREVER)
    far.process.kill()
    far.process.wait()
    os.kill(pid, signal.SIGKILL)
    assert "gateway cannot be reached" in kernel.until(verdict="unverifiable")["detail"]
    assert status_of(server.api, "GET", f"{RECOVERY}/kernels/{kernel.id}/stack") == 503
    held = client.submit("y = 1")

    far = serve(**again, faulty=True)
    assert "no longer has this kernel" in client.wait(running).error
    assert client.wait(held).status == "aborted"
    assert server.api.call("GET", f"{RECOVERY}/kernels") == {"kernels": []}
    assert (kernel.incident()["cause"], kernel.incident()["paths"]) == ("server_lost", ["a.ipynb"])
    server.api.call("GET", "api/kernels")
    kernel, client = open_notebook(server, "a.ipynb")
    kernel.until(lambda health: health["offer"])
    kernel.restore()
    check(client, "x == 41")
