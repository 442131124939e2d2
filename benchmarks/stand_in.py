"""The least that passes for an idle kernel: it answers kernel_info, heartbeats and shutdown."""

import hmac
import json
import sys
import uuid

import zmq

with open(sys.argv[1]) as file:
    info = json.load(file)
context, sockets = zmq.Context(), {}
for name in ("shell", "control", "stdin", "hb", "iopub"):
    sockets[name] = context.socket(zmq.PUB if name == "iopub" else zmq.ROUTER)
    sockets[name].bind(f"tcp://{info['ip']}:{info[f'{name}_port']}")


def send(socket, route, msg_type, parent, content):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": msg_type, "session": "s", "version": "5.3"}
    parts = [json.dumps(header).encode(), parent, b"{}", json.dumps(content).encode()]
    signature = hmac.new(info["key"].encode(), b"".join(parts), "sha256").hexdigest().encode()
    socket.send_multipart([route, b"<IDS|MSG>", signature, *parts])


while True:
    for socket in zmq.select([sockets[name] for name in ("shell", "control", "hb")], [], [])[0]:
        frames = socket.recv_multipart()
        if socket is sockets["hb"]:
            socket.send_multipart(frames)
        elif b"shutdown_request" in frames[3]:
            sys.exit()
        else:
            send(socket, frames[0], "kernel_info_reply", frames[3], {"protocol_version": "5.3"})
            send(sockets["iopub"], b"", "status", frames[3], {"execution_state": "idle"})
