import json
import os
from itertools import count
from types import SimpleNamespace

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError

import statekeep
from statekeep import BackendError, ConfigError, NotFoundError
from support.clouds import capacity_units
from support.samples import texts


@pytest.fixture
def intercept(monkeypatch):
    """Put `handle(send, operation, request)` between the plugin and the server."""
    send = BaseClient._make_api_call

    def use(handle):
        monkeypatch.setattr(
            BaseClient, "_make_api_call", lambda c, *call: handle(send.__get__(c), *call)
        )

    return use


def refusal(code, status=400, message=""):
    reply = {"Error": {"Code": code, "Message": message}}
    return ClientError(reply | {"ResponseMetadata": {"HTTPStatusCode": status}}, "")


def test_the_table_is_made_only_on_demand(dynamodb_uri):
    with pytest.raises(NotFoundError, match="no table"):
        statekeep.open(dynamodb_uri, create=False)
    statekeep.open(dynamodb_uri).close()
    statekeep.open(dynamodb_uri, create=False).close()


@pytest.mark.parametrize("address", ["t", "table/prefix", "key:secret@table", "localhost:8000"])
def test_a_wrong_uri_says_what_is_right(address):
    with pytest.raises(ConfigError, match="is dynamodb://table"):
        statekeep.open(f"dynamodb://{address}")


def test_every_read_is_consistent_through_throttling_and_partial_batches(dynamodb_uri, intercept):
    requests = []

    def handle(send, operation, request):
        requests.append((operation, json.dumps(request, default=len)))
        if len(requests) % 3 == 0 and operation != "CreateTable":
            raise refusal("ProvisionedThroughputExceededException")
        if operation != "BatchGetItem":
            return send(operation, request)
        [(table, wanted)] = request["RequestItems"].items()
        first, rest = wanted["Keys"][:2], wanted["Keys"][2:]
        reply = send(operation, {"RequestItems": {table: wanted | {"Keys": first}}})
        return reply | {"UnprocessedKeys": {table: {"Keys": rest}} if rest else {}}

    values = {str(n): n for n in range(3)}
    intercept(handle)
    with statekeep.open(dynamodb_uri) as keep:
        keep.store.set_many(values)
        assert keep.store.get_many(keep.store.keys()) == values
        keep.erase(everything=True)
    reads = [(name, text) for name, text in requests if name.endswith(("GetItem", "Query", "Scan"))]
    assert len({name for name, _ in reads}) == 4
    assert all('"ConsistentRead": true' in text for _, text in reads)


def test_a_value_of_many_partial_batches_reads_back_however_long_it_takes(
    dynamodb_uri, intercept, monkeypatch
):
    """Every third request is throttled, and a minute passes with each that is answered."""
    value, turns, minutes = os.urandom(40_000_000), count(1), []

    def handle(send, operation, request):
        if operation == "BatchGetItem":
            if next(turns) % 3 == 0:
                raise refusal("ProvisionedThroughputExceededException")
            minutes.append(60)
        return send(operation, request)

    with statekeep.open(dynamodb_uri, timeout=30) as keep:
        keep.store.set("k", value)
        intercept(handle)
        clock = SimpleNamespace(monotonic=lambda: sum(minutes), sleep=lambda seconds: None)
        monkeypatch.setattr("statekeep_core._retry.time", clock)
        assert keep.store.get("k") == value
    assert len(minutes) > 2


def test_a_conflict_with_a_replicated_write_is_retried(dynamodb_uri, intercept):
    refusals = [refusal("ReplicatedWriteConflictException")] * 2

    def handle(send, operation, request):
        if operation == "PutItem" and refusals:
            raise refusals.pop()
        return send(operation, request)

    with statekeep.open(dynamodb_uri) as keep:
        intercept(handle)
        keep.store.set("k", 1, if_version=None)
        assert (keep.store.get("k"), refusals) == (1, [])


def test_an_error_repeats_no_credentials(dynamodb_uri, intercept):
    def handle(send, operation, request):
        raise refusal("InvalidSignatureException", message="x-amz-security-token:hush")

    intercept(handle)
    with pytest.raises(BackendError, match="InvalidSignatureException") as caught:
        statekeep.open(dynamodb_uri)
    assert ("hush" in str(caught.value), caught.value.__context__) == (False, None)


@pytest.mark.usefixtures("stopped_clock")
def test_the_capacity_units_of_an_append(dynamodb_uri):
    said = texts(650)
    with statekeep.open(dynamodb_uri) as keep, capacity_units() as units:
        for _ in range(200):
            keep.conversation("t").add_messages([next(said)])
    assert 1 < units["write"] / 200 < 7
    assert units["read"] / 200 < 1


def test_no_partition_takes_the_writes_of_two_kinds_or_two_namespaces(dynamodb_uri, intercept):
    partitions = []

    def handle(send, operation, request):
        if operation == "PutItem":
            partitions.append(request["Item"]["s"]["S"])
        return send(operation, request)

    with statekeep.open(dynamodb_uri) as keep:
        intercept(handle)
        for tenant in map(keep.namespace, "ab"):
            for number in range(10):
                tenant.store.set("k", number)
                tenant.conversation("t").add_messages([number])
                tenant.checkpointer.save_state("t", number)
    assert max(map(partitions.count, partitions)) < len(partitions) / 6


def test_a_large_value_is_spread_out_and_costs_only_its_readers(dynamodb_uri, intercept):
    def read_units(call, *arguments):
        with capacity_units() as units:
            call(*arguments)
        return units["read"]

    def handle(send, operation, request):
        if operation == "PutItem" and len(request["Item"].get("d", {}).get("B", "")) > 10_000:
            partitions.append(request["Item"]["s"]["S"])
        return send(operation, request)

    partitions, value = [], os.urandom(10_000_000)
    with statekeep.open(dynamodb_uri) as keep:
        intercept(handle)
        keep.store.set("large", value)
        keep.conversation("t").add_messages([os.urandom(10_000)])
    assert len(set(partitions)) > 5
    with statekeep.open(dynamodb_uri) as keep:
        store = keep.store
        for _ in ("new", "stored"):
            assert read_units(store.set_many, {"a": 1, "b": 2}) == 2
        assert read_units(store.has, "large") == 1
        assert read_units(store.count) < 10
        assert read_units(keep.sweep) < 250
        assert store["large"] == value
        assert read_units(store.delete, "large") < 20
