"""The text of /metrics: the registry that all parts feed, with the series about the process and its build."""

import functools
import os
import platform

from prometheus_client import ProcessCollector

from kubelet_rs.config.settings import Config
from kubelet_rs.support import metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64"}
_SPECIAL = {"inf": "+Inf", "-inf": "-Inf", "nan": "NaN"}
_BARE_COUNTERS = (
    "kubelet_certificate_manager_client_expiration_renew_errors",
    "kubelet_server_expiration_renew_errors",
    "kubelet_evictions",
    "kubelet_preemptions",
)
"""Alerts know these by the Go kubelet's names, without the `_total` that the library gives every counter."""

ProcessCollector(registry=metrics.REGISTRY)
_build = metrics.gauge(
    "kubernetes_build_info",
    "Always 1. The labels give the Kubernetes version that this build stands in for.",
    *("build_date", "compiler", "git_commit", "git_tree_state", "git_version", "go_version", "major", "minor"),
    "platform",
)


def declare_build(config: Config) -> None:
    major, minor, *_ = config.version.removeprefix("v").split(".")
    machine, compiler = os.uname().machine, f"python{platform.python_version()}"
    _build.labels(
        "", compiler, "", "", config.version, "", major, minor, f"linux/{_PLATFORMS.get(machine, machine)}"
    ).set(1)


@functools.lru_cache(maxsize=8192)
def _series(name: str, *labels: tuple[str, str]) -> str:
    pairs = ",".join(f'{key}="{metrics.escape_label(value)}"' for key, value in labels)
    return f"{name}{{{pairs}}} " if pairs else f"{name} "


def registry_text() -> bytes:
    """The library's own writer validates and escapes every name on every scrape, which takes most of its time."""
    lines = []
    for family in metrics.REGISTRY.collect():
        if not family.samples:
            continue
        bare = family.name in _BARE_COUNTERS
        name = f"{family.name}_total" if family.type == "counter" and not bare else family.name
        description = family.documentation.replace("\\", "\\\\").replace("\n", "\\n")
        lines.append(f"# HELP {name} {description}\n# TYPE {name} {family.type}\n")
        for sample in family.samples:
            value = repr(sample.value)
            lines.append(
                f"{_series(name if bare else sample.name, *sample.labels.items())}{_SPECIAL.get(value, value)}\n"
            )
    return "".join(lines).encode(errors="replace")
