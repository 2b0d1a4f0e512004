import pytest
import tensord

pytest.register_assert_rewrite("checks", "harness", "ranks", "states")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store():
    with tensord.serve(no_gpu=True) as daemon, daemon.connect() as store:
        yield store
