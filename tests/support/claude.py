"""The Claude Agent SDK's bundled program, against a fake model on loopback."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DELEGATE = "Ask a subagent."
SUBTASK = "Count the teapots."


def clean_environment(folder, model_url):
    """All of a child's environment. The SDK passes its own on, so run the SDK in such a child."""
    paths = {name: folder / name.lower() for name in ("HOME", "CLAUDE_CONFIG_DIR", "TMPDIR")}
    for path in paths.values():
        path.mkdir(parents=True)
    switches = (
        *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"),
        *("DISABLE_ERROR_REPORTING", "DO_NOT_TRACK", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"),
        "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK",
    )
    return {
        **{name: str(path) for name, path in paths.items()},
        **dict.fromkeys(switches, "1"),
        "PATH": os.defpath,
        "ANTHROPIC_API_KEY": "dummy-key",
        "ANTHROPIC_BASE_URL": model_url,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def fake_model(before_reply=lambda request: None):
    """Yield its URL, and a list that gets each request's body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path.partition("?")[0] != "/v1/messages":
                self.send_error(404)
                return
            requests.append(request)
            before_reply(request)
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in _events(request, len(requests)):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def _events(request, number):
    said = json.dumps([each for each in request["messages"] if each["role"] == "user"][-1])
    block, reason = {"type": "text", "text": ""}, "end_turn"
    delta = {"type": "text_delta", "text": "Seven teapots." if SUBTASK in said else "Noted."}
    if DELEGATE in said and request.get("tools"):
        task = {"description": "Count", "prompt": SUBTASK, "subagent_type": "counter"}
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": "Agent", "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(task)}, "tool_use"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]
