"""The second release's stamps, parts and small segments read back."""

import json
from base64 import b64decode

import boto3

from support.format_2_contents import check_store, open_keep
from support.format_archives import ARCHIVES, SHORT
from support.programs import unpack


def test_a_dynamodb_table_reads_back(dynalite, dynamodb_uri, tmp_path):
    unpack(ARCHIVES / "format-2.tar.xz", tmp_path)
    archived = json.loads((tmp_path / "dynamodb.json").read_text())
    client = boto3.client("dynamodb", endpoint_url=dynalite)
    table = dynamodb_uri.removeprefix("dynamodb://").partition("?")[0]
    client.create_table(TableName=table, BillingMode="PAY_PER_REQUEST", **archived["schema"])
    client.get_waiter("table_exists").wait(TableName=table, WaiterConfig={"Delay": 1})
    for item in archived["items"]:
        fields = {name: {"B": b64decode(v["B"])} if "B" in v else v for name, v in item.items()}
        client.put_item(TableName=table, Item=fields)

    def partitions():
        pages = client.get_paginator("scan").paginate(TableName=table)
        return [row["s"]["S"] for page in pages for row in page["Items"] if "d" in row]

    with open_keep(dynamodb_uri, create=False) as keep:
        check_store(keep, SHORT)
        assert partitions().count("parts") > 1
        keep.erase(everything=True)
    assert set(partitions()) == {"meta"}
