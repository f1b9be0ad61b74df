"""Moving a store to format 2 in place, which gives every thread a card."""

import time

from statekeep._admin.inventory import Meter, Part, Progress, all_threads, each_result
from statekeep._admin.thread_times import stored_times
from statekeep._storage.catalog import ThreadCard
from statekeep._storage.engine import FORMAT_TRUSTED_SECONDS, UPGRADING
from statekeep._storage.namespace import Namespace


def upgrade(root: Namespace, progress: Progress | None) -> int:
    engine, marker = root.engine, root.engine.marker
    marker.refresh()
    if marker.format >= 2 and not marker.details.get(UPGRADING):
        return 0
    marker.update(**{UPGRADING: True})
    # After this, every worker has seen the new format, or will when its write has landed.
    time.sleep(FORMAT_TRUSTED_SECONDS)
    engine.store.upgrade()
    engine.logs.upgrade()

    def enter(part: Part) -> bool:
        return ThreadCard(part.namespace, part.name, stored_times(part)).settle() is not None

    results = Meter(progress, all_threads(root)).count(each_result(enter, all_threads(root)))
    count = sum(exists for _, exists in results)
    marker.update(**{UPGRADING: None})
    return count
