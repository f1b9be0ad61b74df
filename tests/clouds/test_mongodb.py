import signal
import threading

import pymongo
import pytest
from pymongo.collection import Collection

import statekeep
from statekeep import BackendError, ConfigError
from support import clouds


def test_a_uri_as_atlas_gives_it_keeps_its_options(mongodb_uri):
    query = "retryWrites=true&w=1&appName=My%20App&readPreference=secondary"
    with statekeep.open(f"{mongodb_uri}?{query}") as keep:
        keep.store.set("k", 1)
        with statekeep.Keep.recreate(keep.to_dict()) as again:
            assert again.store.get("k") == 1
            items = again._engine.store._collection.get()
            assert items.database.client.options.pool_options.appname == "My App"
            assert (items.write_concern.document["w"], items.read_preference.mode) == (
                "majority",
                0,
            )


def test_srv_and_secrets_are_understood_without_a_server(monkeypatch):
    seen = []

    def refuse(options):
        seen.append(options)
        raise ConfigError("far enough")

    monkeypatch.setattr("statekeep_mongodb._collection", refuse)
    with pytest.raises(ConfigError, match="far enough"):
        statekeep.open(
            "mongodb+srv://ann:hu%40sh@db.invalid/app?tlsCertificateKeyFilePassword=hush"
        )
    [options] = seen
    assert options.to_uri(None) == "mongodb+srv://ann@db.invalid/app"
    assert options.password.get_secret_value() == "hu@sh"
    assert "hush" not in repr(options) + str(options.client)


def test_a_mistyped_option_or_password_is_named(mongodb_uri):
    with pytest.raises(ConfigError, match="Unknown option 'replica'"):
        statekeep.open(f"{mongodb_uri}?replica=rs0")
    with pytest.raises(BackendError, match="Authentication failed") as caught:
        statekeep.open(mongodb_uri.replace("//", "//ann:hush@"))
    assert "hush" not in str(caught.value)


def test_a_collection_with_a_collation_is_refused_and_the_way_out_keeps_its_data(mongodb_uri):
    with statekeep.open(mongodb_uri) as keep, pymongo.MongoClient(mongodb_uri) as client:
        keep.store.set("k", 1)
        database = client.get_default_database()
        words = database.create_collection("words", collation={"locale": "en"})
        words.insert_many(database.statekeep.find())
        with pytest.raises(ConfigError, match=r"'words' has a default collation .*\$out"):
            statekeep.open(mongodb_uri, collection="words")
        words.aggregate([{"$out": "moved"}])
    with statekeep.open(mongodb_uri, collection="moved") as keep:
        assert dict(keep.store.items()) == {"k": 1}


@pytest.mark.parametrize("method", ["find", "insert_one", "insert_many", "replace_one"])
def test_cosmos_dbs_throttling_is_retried(mongodb_uri, monkeypatch, method):
    details = {"code": 16500, "errmsg": "Request rate is large."}
    refusal = pymongo.errors.OperationFailure(details["errmsg"], 16500, details)
    if method == "insert_many":
        refusal = pymongo.errors.BulkWriteError({"writeErrors": [details]})
    refusals, send = [refusal], getattr(Collection, method)

    def throttled(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return send(*arguments, **options)

    with statekeep.open(mongodb_uri) as keep:
        monkeypatch.setattr(Collection, method, throttled)
        keep.store.set("a", 0, if_version=None)
        keep.store.set_many({"a": 1, "b": 2, "c": 3})
        assert (dict(keep.store.items()), refusals) == ({"a": 1, "b": 2, "c": 3}, [])


def test_a_primary_that_is_cut_off_answers_no_read(tmp_path):
    """The others may have chosen a new primary, and taken newer writes."""
    with clouds.mongodb(tmp_path, members=2) as servers:
        uri = servers.new_uri()
        with statekeep.open(uri) as keep, pymongo.MongoClient(uri) as client:
            keep.store.set("k", 1)
            client.admin.command("ping")
            # So that the primary does not step down during the test.
            config = client.admin.command("replSetGetConfig")["config"]
            config["settings"]["electionTimeoutMillis"] = 600_000
            client.admin.command("replSetReconfig", config | {"version": config["version"] + 1})
            [other] = (p for port, p in servers.processes.items() if port != client.primary[1])
            with (
                statekeep.open(uri, timeout=1) as safe,
                statekeep.open(f"{uri}&readConcernLevel=majority") as quick,
            ):
                other.send_signal(signal.SIGSTOP)
                try:
                    assert quick.store.get("k") == 1
                    with pytest.raises(BackendError):
                        safe.store.get("k")
                finally:
                    other.send_signal(signal.SIGCONT)


def test_a_killed_primary_loses_and_doubles_nothing(tmp_path):
    with clouds.mongodb(tmp_path, members=3) as servers:
        uri = servers.new_uri() + "&heartbeatFrequencyMS=500"
        with statekeep.open(uri) as keep, pymongo.MongoClient(uri) as client:
            client.admin.command("ping")
            primary = servers.processes[client.primary[1]]
            killer = threading.Timer(0.3, primary.kill)
            keep.store.set("count", 0)
            keep.conversation("t").add_messages(["first"])
            killer.start()
            done = after = 0
            while after < 20:
                keep.conversation("t").add_messages([done])
                keep.store.modify("count", lambda count: count + 1)
                done, after = done + 1, after + (primary.poll() is not None)
        with statekeep.open(uri) as keep:
            assert keep.conversation("t").list_messages() == ["first", *range(done)]
            assert keep.store.get("count") == done
