import statekeep.testing


class TestBackend(statekeep.testing.Conformance):
    """Runs on each backend of `support.backends`, through its `uri` fixture."""
