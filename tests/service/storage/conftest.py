import pytest

from tests.support.stepped_service import make_orders, open_service


@pytest.fixture
def state_directory(tmp_path):
    """The state directory of a stopped service, with baskets o-1 to o-999."""
    directory = tmp_path / "state"
    with open_service(directory) as service:
        service.post_events(make_orders(1000), key="first")
        service.post_events([{"op": "delete", "id": "o-0"}])
    return directory
