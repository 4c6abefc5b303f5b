from pathlib import Path

from kubelet_rs.config.manual import manual


def test_the_manual_is_current():
    page = Path(__file__).parents[3] / "docs/configuration.md"
    assert page.read_text() == manual(), "run: python -m kubelet_rs.config.manual > docs/configuration.md"
