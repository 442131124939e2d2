"""Only a cell leads to a snapshot, so a use of a widget after the last one is named."""

import pytest
from scenes import kill_and_recover, saved

from jupyter_kernel_recovery.core.explain import WIDGETS_USED

BUTTON = """import ipywidgets
clicks, button = [], ipywidgets.Button()
button.on_click(lambda _: clicks.append(1))"""
CLICK = {"method": "custom", "content": {"event": "click"}}


@pytest.mark.parametrize(
    ("data", "then", "clicks", "is_named"),
    [
        (CLICK, None, "[]", True),
        (CLICK, "cell", "[1]", False),
        (CLICK, "save", "[1]", False),
        ({"method": "request_state"}, None, "[]", False),
    ],
)
def test_a_click_is_back_or_named(kernel, client, data, then, clicks, is_named):
    saved(client, BUTTON)
    comm_id = client.run("", silent=True, user_expressions={"id": "button.model_id"})
    comm_id = comm_id.replies[0]["user_expressions"]["id"]["data"]["text/plain"].strip("'")
    sent = client.send("comm_msg", {"comm_id": comm_id, "data": data})
    client.wait(sent, lambda answer: {"execution_state": "idle"} in answer.of("status"))
    if then == "cell":
        saved(client, "1")
    elif then == "save":
        kernel.save()
    kill_and_recover(kernel)
    answer = client.run("clicks")
    assert (answer.text, WIDGETS_USED in answer.stream("stderr")) == (clicks, is_named)
