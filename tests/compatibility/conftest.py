import pytest

from tests.compatibility.release import copy_files


@pytest.fixture
def old_files(isolated):
    copy_files()
