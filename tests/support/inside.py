"""An extension that runs the body of a coroutine in the server, with a kernel's manager at hand."""

import textwrap

#: For a server's config.
INSIDE = """
import asyncio, gc, json, psutil, sys
from jupyter_core.utils import run_sync
from jupyter_server.base.handlers import APIHandler

def hook(shown):
    def note(message):
        content = message["content"]
        text = content.get("text") or content.get("evalue") or content.get("data", {}).get("text/plain")
        shown.extend([text] if text else [])
    return note

async def run(client, code, **options):
    reply = await client.execute_interactive(code, output_hook=hook(shown := []), timeout=50, **options)
    return reply["content"].get("ename", "ok"), "".join(shown)

def in_thread(*work):
    return asyncio.get_running_loop().run_in_executor(None, *work)

def run_blocking(client, code):
    reply = client.execute_interactive(code, output_hook=hook(shown := []), timeout=50)
    return reply["content"].get("ename", "ok"), "".join(shown)

class Inside(APIHandler):
    async def post(self, kernel_id):
        exec(self.get_json_body()["code"], names := dict(globals()))
        self.finish(json.dumps(await names["main"](self.kernel_manager.get_kernel(kernel_id))))

module = sys.modules["inside"] = type(sys)("inside")
module._jupyter_server_extension_points = lambda: [{"module": "inside"}]
module._load_jupyter_server_extension = lambda app: app.web_app.add_handlers(".*$", [("/inside/(.*)", Inside)])
c.ServerApp.jpserver_extensions["inside"] = True
"""


def run_inside(kernel, body):
    code = f"async def main(manager):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return kernel.api.call("POST", f"inside/{kernel.id}", {"code": code})
