"""What scripts and bookmarks rely on. `record.py` has a release run this module too."""

import html
import re
from enum import EnumType
from typing import Literal, get_args, get_origin
from urllib.parse import parse_qsl, urlsplit

import typer

import statekeep
from statekeep_cli._app import app
from statekeep_cli._inspector.app import create_app


def commands():
    root = typer.main.get_command(app)
    return {"statekeep": root, **root.commands}


def command_facts(commands):
    """What a command line may do. Each fact must stay true, and more may be added."""
    facts = set()
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each not in arguments]
        required = sorted(each.opts[0] for each in options if each.required)
        facts.add(f"{name} requires the options {required}")
        least = sum(each.required for each in arguments)
        facts.update(f"{name} takes {n} arguments" for n in range(least, len(arguments) + 1))
        for option in options:
            kind = option.type_descriptor.annotation
            choices = [each.value for each in kind] if isinstance(kind, EnumType) else []
            choices += get_args(kind) if get_origin(kind) is Literal else ()
            for flag in option.opts + option.secondary_opts:
                subject = f"{name} {flag}"
                facts.add(f"{subject} takes {'no value' if option.is_flag else 'a value'}")
                facts.add(
                    f"{subject} defaults to {getattr(option.default, 'value', option.default)}"
                )
                facts.update(f"{subject} takes {choice}" for choice in choices)
                facts.update([f"{subject} repeats"] if option.multiple else [])
    return facts


def inspector():
    keep = statekeep.open("memory://")
    messages = [{"role": "user", "content": "Hello"}] * 120
    for each in (keep, keep.namespace("acme")):
        each.store["user/ada"] = {"deep": [[[[[[list(range(300))]]]]]]}
        each.conversation("t 1").add_messages(messages, ids=[f"m{n}" for n in range(120)])
        for step in range(2):
            each.checkpointer.save_state("t 1", {"step": step}, checkpoint_id=f"step-{step}")
    return create_app(keep)


def routes(app):
    return {f"{method} {rule}" for rule in app.url_map.iter_rules() for method in rule.methods}


def links(app):
    """One address for each page and set of parameters that the inspector links to."""
    client, found = app.test_client(), {}
    waiting = ["/"]
    for address in waiting:
        parts = urlsplit(address)
        shape = parts.path, *sorted(dict(parse_qsl(parts.query)))
        if shape not in found:
            found[shape] = address
            with client.get(address, follow_redirects=True) as page:
                waiting += map(html.unescape, re.findall(r'href="(/[^"#]*)', page.text))
    return sorted(found.values())
