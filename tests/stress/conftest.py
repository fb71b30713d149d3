import os

from hypothesis import HealthCheck, settings

# Seeded, so that a failure in CI is the same on every machine.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=3000 if os.environ.get("WORKBENCH_SOAK") else 150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
