"""`s3://bucket/prefix`: safe for many machines, with the bucket as the only coordinator."""

from statekeep_core import Options, hookimpl
from statekeep_s3._bucket import Bucket
from statekeep_s3._options import S3Options
from statekeep_s3._store import S3Store, SingleWriterStore

__all__: list[str] = []


@hookimpl
def statekeep_options() -> type[Options]:
    return S3Options


@hookimpl
def statekeep_open_store(options: S3Options) -> S3Store:
    store = SingleWriterStore if options.single_writer else S3Store
    return store(Bucket(options), options.prefix)
