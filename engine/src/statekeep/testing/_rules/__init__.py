"""The rules, a module for each subject. A test's docstring is the rule that it checks."""

from statekeep.testing._rules.checkpoints import CheckpointRules
from statekeep.testing._rules.commits import CommitRules
from statekeep.testing._rules.contracts import ContractRules
from statekeep.testing._rules.conversations import ConversationRules
from statekeep.testing._rules.graphs import GraphRules
from statekeep.testing._rules.keeps import KeepRules
from statekeep.testing._rules.late import LateRules
from statekeep.testing._rules.services import ServiceRules
from statekeep.testing._rules.sharing import SharingRules
from statekeep.testing._rules.stores import StoreRules
from statekeep.testing._rules.watching import WatchRules


class QuickConformance(ContractRules, CommitRules, WatchRules, ServiceRules, LateRules):
    """The rules on the contracts and on faults, which take under a minute. Use as `Conformance`."""


class Conformance(
    QuickConformance,
    StoreRules,
    CheckpointRules,
    GraphRules,
    ConversationRules,
    KeepRules,
    SharingRules,
):
    """Subclass this under a name that starts with `Test`, and supply the fixture `uri`."""
