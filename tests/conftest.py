from hypothesis import HealthCheck, settings

from support.offline import stay_offline

stay_offline()
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["support.backends", "support.released"]
