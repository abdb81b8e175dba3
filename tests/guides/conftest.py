from tests.services.conftest import internet, service  # noqa: F401
