"""The REST routes, metrics and log line."""

import json
import re
import subprocess

import pytest
from jupyter_server.base.handlers import APIHandler
from scenes import kill_and_recover, need
from tornado.httpclient import HTTPClientError

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from jupyter_kernel_recovery.server.api import openapi
from jupyter_kernel_recovery.server.handlers import ROUTES
from tests.support.client import Api

OPERATIONS = [
    (method.upper(), path[1:].replace("{id}", "x").replace("{session_id}", "y"))
    for path, item in openapi()["paths"].items()
    for method in item.keys() - {"parameters"}
]


@pytest.fixture
def jp_server_config(tmp_path):
    return {
        "ServerApp": {"jpserver_extensions": {"jupyter_kernel_recovery": True}},
        "KernelRecovery": {"state_dir": tmp_path / "state", "snapshot_dir": tmp_path / "snapshots"},
    }


def test_operations_that_are_served_are_those_described():
    served = {
        (method, f"{RECOVERY}/{pattern}".replace("([^/]+)", "{}").replace("\\", ""))
        for pattern, handler in ROUTES.items()
        for method in handler.SUPPORTED_METHODS
        if getattr(handler, method.lower()) is not getattr(APIHandler, method.lower())
    }
    described = {
        (method.upper(), re.sub(r"{\w+}", "{}", path[1:]))
        for path, item in openapi()["paths"].items()
        for method in item.keys() - {"parameters"}
    }
    assert served == described


def test_every_route_needs_a_token(server):
    for method, path in OPERATIONS:
        with pytest.raises(HttpError) as refusal:
            Api(server.api.url, "").call(
                method, path, {} if method not in ("GET", "DELETE") else None
            )
        assert refusal.value.status == 403


async def test_routes_are_authorized_as_kernels_and_are_not_activity(
    jp_serverapp, jp_fetch, monkeypatch
):
    asked = []

    def may_only_read(handler, user, action, resource):
        asked.append(resource)
        return action == "read"

    monkeypatch.setattr(jp_serverapp.authorizer, "is_authorized", may_only_read)
    statuses = {}
    for method, path in OPERATIONS:
        try:
            body = None if method in ("GET", "DELETE") else "{}"
            statuses[method, path] = (await jp_fetch(path, method=method, body=body)).code
        except HTTPClientError as error:
            statuses[method, path] = error.code
    for (method, path), status in statuses.items():
        # A plan holds code, which a user who may only read cannot get from a kernel either.
        assert (status == 403) == (method != "GET" or path.endswith(("/plan", "/cells"))), path
    assert asked == ["kernels"] * len(OPERATIONS)
    assert "api_last_activity" not in jp_serverapp.web_app.settings
    await jp_serverapp.cleanup_extensions()
    jp_serverapp.clear_instance()


def test_incidents_are_filtered_limited_and_acknowledged(server):
    kernel = server.api.start_kernel(path="é & <b>.ipynb")
    first = kill_and_recover(kernel)
    kernel.connect().run("1")
    second = kill_and_recover(kernel)

    def listed(query):
        return [
            i["id"] for i in server.api.call("GET", f"{RECOVERY}/incidents?{query}")["incidents"]
        ]

    assert listed("path=%C3%A9+%26+%3Cb%3E.ipynb") == [second["id"], first["id"]]
    assert (listed(f"kernel_id={kernel.id}&path=&limit=1"), listed("kernel_id=none")) == (
        [second["id"]],
        [],
    )
    assert (
        server.api.call("GET", f"{RECOVERY}/kernels")["kernels"][0]["incident_id"] == second["id"]
    )
    assert server.api.call("PATCH", f"{RECOVERY}/incidents/{second['id']}", {"acknowledged": True})[
        "acknowledged"
    ]
    kernel.shutdown()
    assert server.api.call(
        "PATCH", f"{RECOVERY}/incidents/{first['id']}", {"acknowledged": True}
    ) == {**first, "acknowledged": True}
    assert [incident["acknowledged"] for incident in kernel.incidents()] == [True, True]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "kernels/..%2F%25s", None, 404, "No supervised kernel"),
        ("GET", "incidents/..%2F..%2Fx", None, 404, "No incident"),
        ("GET", "incidents?limit=-1", None, 400, "limit must be"),
        ("PATCH", "incidents/x", b"{", 400, "not JSON"),
        ("PATCH", "incidents/x", {"acknowledged": "%s"}, 400, "acknowledged has the wrong type"),
        ("PATCH", "incidents/x", {"cause": "quit"}, 400, "no fields but: acknowledged"),
    ],
)
def test_bad_request_is_told_what_is_wrong(server, method, path, body, status, words):
    with pytest.raises(HttpError, match=f"{status}.*{words}"):
        server.api.call(method, f"{RECOVERY}/{path}", body)


def test_metrics_start_at_zero_and_each_incident_is_one_log_line(serve):
    server = serve()
    assert 'kernel_recovery_deaths_total{cause="server_lost"} 0.0' in server.api.text(
        "GET", "metrics"
    )
    incident = kill_and_recover(server.api.start_kernel(path="private.ipynb"))
    metrics = server.api.text("GET", "metrics")
    for sample in (
        'deaths_total{cause="killed"} 1',
        'recoveries_total{outcome="recovered"} 1',
        "recovery_seconds_count 1",
        "snapshot_bytes 0",
    ):
        assert f"kernel_recovery_{sample}.0" in metrics
    assert "private" not in metrics
    (line,) = [line for line in server.log.splitlines() if "kernel_recovery_incident" in line]
    assert json.loads(line[line.index("{") :]).items() <= incident.items()


def test_server_matches_its_openapi_description(server, kernel, client, tmp_path):
    client.run("import ctypes; ctypes.string_at(0)")
    incident = kernel.incident()
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-path-regex = "{route}/"\nparameters = {{ id = "{real}" }}\n'
            for route, real in (("kernels", kernel.id), ("incidents", incident["id"]))
        )
    )
    (tmp_path / "unknown").mkdir()
    for folder in (tmp_path, tmp_path / "unknown"):
        with open(folder / "schemathesis.toml", "a") as config:
            # Jupyter answers a missing token with 403.
            config.write("[checks.missing_required_header]\nenabled = false\n")
        done = subprocess.run(
            [need("schemathesis"), "run", f"{server.api.url}{RECOVERY}/openapi.json", "--url", server.api.url,
             "-H", f"Authorization: Bearer {server.token}", "--max-examples=15", "--seed=1", "--phases=coverage,fuzzing"],
            cwd=folder, capture_output=True, text=True,
        )  # fmt: skip
        assert done.returncode == 0, done.stdout[-5000:]
