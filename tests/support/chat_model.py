"""OpenAI's streaming chat API on loopback, with replies that a test can hold back."""

import json
import re
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        if "forbidden" in json.dumps(messages):
            self.send_error(400)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(OSError):
            for delta in self._reply(messages[-1]):
                chunk = {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")

    def _reply(self, last):
        text, words = last["content"], self.server.words
        if last["role"] == "tool":
            yield {"content": "Done." if "is refunded" in text else "Not done."}
            return
        yield {"content": "Noted:"}
        if "slowly" in text:
            for word in text.split():
                words.acquire()
                yield {"content": f" {word}"}
        else:
            yield {"content": f" {text}"}
        for index, order in enumerate(re.findall(r"refund (\w+)", text)):
            function = {"name": "refund", "arguments": json.dumps({"order": order})}
            call_id = uuid.uuid4().hex * (100 if order == "unpayable" else 1)
            yield {"tool_calls": [{"index": index, "id": call_id, "function": function}]}

    def log_message(self, *_):
        pass


class ChatModel(ThreadingHTTPServer):
    """Repeats the user, calls `refund` for each "refund N", and refuses a chat with "forbidden".

    If the message has "slowly", each word waits for `say`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.words = threading.Semaphore(0)
        self.settings = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_port}/v1",
            "OPENAI_API_KEY": "dummy",
        }

    def say(self, words):
        self.words.release(words)

    def reset(self):
        """Let go of the replies that still wait."""
        old, self.words = self.words, threading.Semaphore(0)
        old.release(100)


@contextmanager
def chat_model():
    with ChatModel() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.reset()
            server.shutdown()
