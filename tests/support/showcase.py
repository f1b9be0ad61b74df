"""An invented support desk. `python -m support.showcase FILE` takes the README's picture of it."""

import base64
import json
import struct
import sys
import tempfile
import zlib
from datetime import UTC, datetime, timedelta

import statekeep
from support.browser import chromium, inspector, new_page


def png(width, height, color):
    """An image from a function of x and y."""

    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    rows = (b"\0" + b"".join(bytes(color(x, y)) for x in range(width)) for y in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def _cracked_mug(x, y):
    in_body = 92 <= x < 196 and 34 <= y < 146 - max(0, abs(x - 144) - 40) ** 2 / 10
    if in_body:
        crack = 132 + abs(y % 36 - 18)
        return (250, 246, 238) if y < 108 and abs(x - crack) < 2.5 else (42, 127, 132)
    if x >= 196 and 19**2 < (x - 200) ** 2 + (y - 86) ** 2 < 32**2:
        return 34, 106, 111
    return (214, 190, 160) if y >= 146 else (243, 233, 218)


def _tool(name, arguments, result):
    call = {"id": f"call_{name}", "function": {"name": name, "arguments": json.dumps(arguments)}}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}


def fill_desk(keep):
    photo = "data:image/png;base64," + base64.b64encode(png(300, 170, _cracked_mug)).decode()
    complaint = [
        {"type": "text", "text": "Order 4821 came today, and the mug is cracked."},
        {"type": "image_url", "image_url": {"url": photo}},
    ]
    order = {"item": "Stoneware mug, teal", "paid": "24.00 EUR", "in_stock": 12}
    messages = [
        {"role": "user", "content": complaint},
        *_tool("find_order", {"order": 4821}, order),
        {
            "role": "assistant",
            "content": "I'm sorry about that. I can send a new mug or refund 24.00 EUR.",
        },
        {"role": "user", "content": "A new one, please."},
        *_tool("reship", {"order": 4821, "express": True}, {"parcel": "PX-7730", "due": "Friday"}),
        {"role": "assistant", "content": "Done. Parcel `PX-7730` will reach you on Friday."},
    ]
    name, saver = "ticket-4821", keep.checkpointer
    keep.conversation(name).add_messages(messages)
    for step in range(1, 25):
        state = {
            "ticket": {"order": 4821, "stage": "shipping" if step > 23 else "triage"},
            "notes": [f"Checked rule {rule} of the returns policy." for rule in range(step * 2)],
            "messages": messages[1 : 1 + step // 3],
        }
        saved_at = datetime.now(UTC) - timedelta(seconds=9 * (24 - step))
        saver.save_state(
            name, state, metadata={"node": ("plan", "act")[step % 2]}, created_at=saved_at
        )
    about = {"channel": "web", "agent": "returns"}
    saver.put_thread(statekeep.ThreadInfo(thread_id=name, name="Cracked mug", metadata=about))
    for number, text in enumerate(["Where is my parcel?", "Can I change the address?"], 4822):
        keep.conversation(f"ticket-{number}").add_messages([{"role": "user", "content": text}])
    keep.store["policy"] = {"days": 30, "exceptions": ["gift cards"]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with statekeep.open(folder) as root:
            fill_desk(root)
            for tenant in ("outlet", "staging", "wholesale"):
                root.namespace(tenant).store["plan"] = "basic"
        with inspector(folder) as address, chromium() as browser:
            page = new_page(browser, address, viewport={"width": 1240, "height": 860})
            page.goto("/chat?thread=ticket-4821")
            page.locator(".side footer code").evaluate("code => code.remove()")
            page.screenshot(path=sys.argv[1])
