"""What the saver and the store share: a Keep that knows LangGraph's values."""

from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.langgraph._values import register_stand_in


# Another adapter on the same Keep would register the models' values, and so change how they
# are stored. A process that has only LangGraph must be able to load those too.
class KeepOwner(ModelKeepOwner):
    def __init__(self, where: Where, store_excluded: bool) -> None:
        super().__init__(where, store_excluded=store_excluded)
        register_stand_in(self.keep)
