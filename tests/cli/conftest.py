from tests.support.commands import service  # noqa: F401
from tests.support.file_fixtures import write_file  # noqa: F401
