"""Offers, restarts, the quota, the opt-outs and Continue, for R."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest
from scenes import carry_on, kill_and_recover

from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.cli.client import HttpError
from tests.r.sessions import holds, need_r, r_version, reasons, run, start_r

pytestmark = pytest.mark.usefixtures("linux")

SAMPLE = Path(__file__).with_name("format-1")
SECRETS = """.no_snapshot <- c("password", "API_KEY")
password <- "hunter2"; Sys.setenv(API_KEY = "s3same", URL = "db://me:hunter2@host", STAGE = "test")
options(token = paste("Bearer", Sys.getenv("API_KEY"))); twice <- function(x) { 2 * x }"""


def stored(root):
    """All the bytes of the snapshots, with those that a manifest has inline."""
    data = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    return data + b"".join(map(base64.b64decode, re.findall(rb'"inline":"([^"]*)"', data)))


def chunk_bytes(root):
    return sum(path.stat().st_size for path in root.glob("*/chunks/*"))


def test_quota_secrets_and_restarts(serve, tmp_path):
    root = tmp_path / "snapshots"
    server = serve(settings={"snapshot_dir": root, "snapshot_quota": 30 * 2**20})
    client = start_r(server, "a.ipynb")
    kernel = client.kernel
    run(client, SECRETS)
    run(client, "kept <- runif(1e6); box <- new.env(); box$data <- runif(1e6); box$note <- 'a'")
    first = kernel.save()
    run(client, "box$note <- 'longer'; a_new_one <- new.env(); huge <- runif(5e6); small <- 1")
    second = kernel.save()
    assert reasons(second["unprotected"]) == {
        "password": "listed in .no_snapshot",
        "huge": "it does not fit in snapshot_quota",
    }
    assert 16e6 < chunk_bytes(root) < 16.1e6
    assert b"2 * x" in stored(root)
    assert b"hunter2" not in stored(root) and b"s3same" not in stored(root)

    run(client, "rm(huge); small <- 2")
    variables = kernel.route("POST", "restart", {"restore": "latest"})["variables"]
    assert reasons(variables["settings"]["lost"]).keys() == {"$API_KEY", "$URL", "options(token)"}
    holds(
        client,
        "small == 2",
        "box$note == 'longer'",
        "length(box$data) == 1e6",
        "!exists('password')",
    )
    assert run(client, "print(twice)").stream() == "function(x) { 2 * x }\n"
    assert first["variables"] == 4

    run(client, "later <- 'op3n sesame'; .no_snapshot <- 'later'")
    run(client, "rm(list = ls(all.names = TRUE))")
    kernel.save()
    assert b"op3n" not in stored(root)

    run(client, ".no_snapshot <- quote(password)")
    with pytest.raises(HttpError, match="must be a character vector"):
        kernel.save()


def test_continue_remakes_what_was_lost_and_changes_nothing_else(server, folder):
    need_r("data.table")
    (folder / "in.txt").write_text("one\ntwo\nthree\n")
    client = start_r(server, f"{folder.name}/a.ipynb")
    cells = {
        "setup": "seen <- new.env(); seen$n <- 0; dt <- data.table::data.table(a = 1); file.name <- 'in.txt'",
        "opens": "con <- file(file.name, 'r'); rows <- 1:3; seen$n <- seen$n + 1; dt[, a := a + 1]; options(digits = 3); runif(1)",
        "reads": "first <- readLines(con, 1)",
        "writes": "log <- file('log.txt', 'w'); writeLines('precious', log); flush(log)",
        "later": "rows <- c(rows, 4); first <- 'mine'; file.name <- 'none'; options(digits = 5); alias <- dt; seed <- .Random.seed",
    }
    for cell_id, code in cells.items():
        run(client, code, cell_id)
    (folder / "wait").touch()
    waits = "cat('begun'); flush.console(); while (file.exists('wait')) Sys.sleep(0.02)"
    running = client.submit(waits, "dies")
    queued = client.submit("second <- readLines(con, 1)", "queued")
    client.wait(running, lambda answer: answer.stream())
    kill_and_recover(client.kernel)
    assert client.wait(queued).status == "aborted"
    (folder / "wait").unlink()
    rows = carry_on(client)
    assert [(row["cell_id"], row["ticked"]) for row in rows] == [
        ("setup", True), ("opens", True), ("reads", True), ("writes", False), ("dies", True), ("queued", True),
    ]  # fmt: skip
    holds(
        client,
        "second == 'two', first == 'mine', rows == 1:4, file.name == 'none', seen$n == 1, dt$a == 2",
        "getOption('digits') == 5, identical(seed, .Random.seed)",
        "data.table::address(dt) == data.table::address(alias)",
    )
    assert (folder / "log.txt").read_text() == "precious\n"
    assert [each["name"] for each in client.kernel.health()["outstanding"]["lost"]] == ["log"]


def test_format_1_is_offered_and_joins_the_kernels_own_work(serve, tmp_path):
    need_r()
    folder = tmp_path / "snapshots" / "kept"
    shutil.copytree(SAMPLE, folder)
    for path in (folder.parent, folder, *folder.rglob("*")):
        path.chmod(0o700)
    owner = folder / "owner.json"
    owner.write_text(owner.read_text().replace("ROOT", str(tmp_path / "work")))
    (folder / "retired").touch()
    # A snapshot is offered only to the version of R that wrote it, but any later one can read it.
    (name,) = manifest.names(str(folder))
    body = {**manifest.read(str(folder), name), "python": r_version()}
    (folder / name).write_bytes(manifest.render(body))
    # A newer one that is damaged gives way to it.
    body["variables"] = json.loads(json.dumps(body["variables"]))
    next(e for e in body["variables"] if e["name"] == "numbers")["pickle"]["chunks"][0][2] ^= 1
    manifest.write(str(folder), manifest.render(body))

    client = start_r(serve(settings={"snapshot_dir": folder.parent}), "a.ipynb")
    client.kernel.until(lambda health: health["offer"])
    run(client, "mine <- 'own'; equal <- 1")
    variables = client.kernel.restore()
    assert "fails its check" in variables["note"]
    assert reasons(variables["lost"]) == {
        "mine": "the kernel already has this name, and it was kept",
        "con": "an open connection",
    }
    assert reasons(variables["settings"]["lost"]).keys() == {"options(digits)"}
    holds(
        client,
        "mine == 'own', getOption('digits') == 7, 'package:tools' %in% search()",
        "sum(numbers) == 250500, identical(both[[1]], shared), levels(frame$f) == c('a', 'b')",
        "up() == 2, shared$n == 2, lazy == 'late'",
    )
