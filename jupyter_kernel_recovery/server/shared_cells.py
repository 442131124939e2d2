"""Finds the cell that a request runs, where the server runs the cells of a shared notebook.

Those requests name no cell. With its id, the cell is marked, and a plan runs it in its place.
"""

import json
from collections.abc import Sequence
from typing import Any

from ..core.message import Message

#: Where jupyter-collaboration and jupyter-server-documents both put their documents.
DOCUMENTS = "jupyter_server_ydoc"


def lacks_cell_id(request: Message) -> bool:
    return request.is_users_cell and "cellId" not in request.metadata


async def with_cell_id(request: Message, documents: Any, paths: Sequence[str]) -> Message:
    """A cell is set to running before it is sent. Those that wait their turn come after it."""
    for path in (path for path in paths if path.endswith(".ipynb")):
        notebook = await documents.get_document(
            path=path, content_type="notebook", file_format="json", copy=False
        )
        for cell in notebook.ycells if notebook else ():
            is_running = cell.get("execution_state") == "running"
            if is_running and str(cell["source"]) == request.content["code"]:
                metadata = json.dumps({**request.metadata, "cellId": cell["id"]}).encode()
                return Message(request.channel, [*request.parts[:2], metadata, *request.parts[3:]])
    return request
