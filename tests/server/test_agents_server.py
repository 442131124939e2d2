"""jupyter-mcp-server, as an agent uses it. It brings nbmodel and jupyter-collaboration along."""

import json

import pytest

from tests.support.client import Kernel
from tests.support.installs import install_beside


@pytest.mark.timeout(300)
def test_an_agent_is_told_of_a_death_and_goes_on(serve, tmp_path):
    # jupyter-server-fileid does not make it.
    (tmp_path / "data").mkdir()
    server = serve(env=install_beside(tmp_path / "beside", "jupyter-mcp-server"))

    def tool(name, **arguments):
        call = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        answer = server.api.call("POST", "mcp", {"jsonrpc": "2.0", "id": 1, **call})
        assert "result" in answer, answer
        return "".join(part["text"] for part in answer["result"]["content"])

    def in_a_cell(code):
        return tool("insert_execute_code_cell", cell_index=-1, cell_source=code)

    def aside(code):
        return tool("execute_code", code=code)

    tool("use_notebook", notebook_name="work", notebook_path="work.ipynb", mode="create")
    kernel = Kernel(server.api, server.api.call("GET", "api/kernels")[0]["id"])
    for number, run in enumerate([in_a_cell, aside], 1):
        run(f"x = {number}00")
        kernel.save()
        died, after = run("import os; os.abort()"), run("x + 1")
        assert "KernelDied" in died and kernel.incident(number)["summary"] in died
        assert "1 variable is back" in after and f"{number}01" in after
    cells = json.loads((server.root / "work.ipynb").read_text())["cells"]
    assert "KernelDied" in [out.get("ename") for cell in cells for out in cell.get("outputs", ())]
