"""What the readers, search and the inspector make of a thread, where its framework is missing."""

import json
import subprocess
import sys

_PROGRAM = """
import json, sys
package, uri, path, name, query = json.loads(sys.argv[1])
sys.modules[package] = None
import statekeep
from statekeep_cli._inspector.app import create_app
from statekeep_cli._inspector.links import token

keep = statekeep.open(uri)
for part in path:
    keep = keep.namespace(part)
view = keep.view(name)
messages = view.messages()
[match] = view.search(query)
found = match.before + match.text + match.after
memories = keep.memories()
memories.add_thread(name)
assert memories.search(query)[0].text == found
page = create_app(keep).test_client().get("/chat", query_string={"thread": token(name)})
assert found in page.text, page.text
print(json.dumps({
    "roles": " ".join(message.role for message in messages),
    "tools": [use.call.name for use in view.tool_uses(messages) if use.result],
    "status": view.status().state,
    "found": found,
}))
"""


def read_without(package, uri, namespace, thread_id, query):
    """`query` must match one message."""
    arguments = json.dumps([package, uri, namespace, thread_id, query])
    return json.loads(subprocess.check_output([sys.executable, "-c", _PROGRAM, arguments]))
