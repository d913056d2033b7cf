from tests.support.commands import service  # noqa: F401
