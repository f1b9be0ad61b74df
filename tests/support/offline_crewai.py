"""The environment in which CrewAI phones nobody and keeps its own files in one folder."""


def local_settings(home):
    return {
        "HOME": home,
        "XDG_DATA_HOME": home,
        "CREWAI_STORAGE_DIR": home,
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TESTING": "true",
        "CREWAI_TRACING_ENABLED": "false",
    }
