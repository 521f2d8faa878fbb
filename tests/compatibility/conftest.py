import pytest

from tests.compatibility.release import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def old_files(isolated, release):
    release.copy_files()
