import pytest

from kubelet_rs.config import load

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


@pytest.fixture(autouse=True)
def leave_logging_alone(monkeypatch):
    monkeypatch.setattr(load, "_set_up_logging", lambda config: None)


@pytest.fixture
def write(tmp_path):
    """Writes a KubeletConfiguration with these lines, and returns its path."""

    def write(text="", name="config.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(HEADER + text)
        return str(tmp_path / name)

    return write
