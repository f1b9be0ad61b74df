"""Each release's command lines still parse, and its inspector's addresses still answer."""

import json

import flask
import pytest

from release import RELEASES, surface


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def released(request):
    found = json.loads((request.param / "surface.json").read_text())
    return found | {"facts": set(found["commands"]), "routes": set(found["routes"])}


def dead_links(app, links):
    client = app.test_client()
    answers = {link: client.get(link, follow_redirects=True, buffered=True) for link in links}
    return [link for link, answer in answers.items() if answer.status_code != 200]


def test_every_command_and_flag_is_kept(released):
    assert released["facts"] - surface.command_facts(surface.commands()) == set()


def test_a_lost_command_a_lost_flag_and_a_new_demand_are_found(released):
    commands = surface.commands()
    del commands["du"]
    next(each for each in commands["show"].params if "-c" in each.opts).opts.remove("-c")
    commands["prune"].params[0].required = True  # the thread
    assert released["facts"] - surface.command_facts(commands) >= {
        "du takes 0 arguments",
        "show -c defaults to None",
        "prune takes 0 arguments",
    }


def test_every_route_is_kept_and_every_link_answers(released):
    app = surface.inspector()
    assert released["routes"] - surface.routes(app) == set()
    assert dead_links(app, released["links"]) == []


def test_a_lost_route_and_a_renamed_parameter_are_found(released):
    assert "GET /timeline" in released["routes"] - surface.routes(flask.Flask(__name__))
    app = surface.inspector()
    # As if the page had come to expect another name.
    links = [link.replace("key=", "name=") for link in released["links"]]
    assert "/key?name=user~2Fada" in dead_links(app, links)
