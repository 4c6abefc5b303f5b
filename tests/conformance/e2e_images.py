"""Stand-ins for the images that the end-to-end tests name, from Debian's programs and Kubernetes' Go module."""

import io
import json
import subprocess
import tarfile
from pathlib import Path
from urllib.request import Request, urlopen

from harness import images

USERS = b"""root:x:0:0::/root:/bin/sh
nobody:x:65534:65534::/:/bin/false
user-defined-in-image:x:1000:1000::/:/bin/sh
"""
GROUPS = b"""root:x:0:
nobody:x:65534:
user-defined-in-image:x:1000:
group-defined-in-image:x:50000:user-defined-in-image
"""
# Tests expect the messages of busybox's shell, and that it passes on variables with names like `data-1`. Debian's build
# drops those, so where there are some, bash is the shell.
SHELL = b"""#!/usr/bin/bash
while IFS== read -rd '' name _; do
  [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || exec -a "$0" /usr/bin/bash "$@"
done </proc/self/environ
exec -a "$0" /bin/busybox "$@"
"""
NMETER = b"""#!/usr/bin/bash
now=$EPOCHREALTIME
printf '%(%T)T.%.3s\\n' "${now%.*}" "${now#*.}"
"""
"""Debian's busybox lacks this applet, of which tests ask only the time."""
NGINX = b"""#!/usr/bin/bash
echo $$ 2>/dev/null >/var/run/nginx.pid
httpd -f -p 80 -h /www &
wait $!
"""
KITTEN = {"data.json": b'{"image": "kitten.jpg"}\n', "etc/os-release": b'NAME="Alpine Linux"\n'}
"""What the tests of image volumes look for."""
NOT_APPLETS = ("nc.openbsd", "nsenter")
"""With busybox's nsenter, commands that are meant for the node's own programs would run more applets."""


def _layer(files: dict[str, bytes], links: dict[str, str] | None = None, setuid: str = "") -> bytes:
    """busybox and `files`, with bash as the shell unless `links` says otherwise."""
    files = {"etc/passwd": USERS, "etc/group": GROUPS, "bin/nmeter": NMETER, **images.with_libraries("bash"), **files}
    out = io.BytesIO(images.busybox_layer(files))
    with tarfile.open(fileobj=out, mode="a") as tar:
        if setuid:
            entry = tarfile.TarInfo(setuid)
            entry.size, entry.mode = len(files[setuid]), 0o4755
            tar.addfile(entry, io.BytesIO(files[setuid]))
        for name, target in {"bin/bash": "/usr/bin/bash", "bin/sh": "/usr/bin/bash", **(links or {})}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    return out.getvalue()


def _private_registry() -> dict[str, bytes]:
    """The files from which agnhost's registry serves `pause:testing`, which the runtime is told to ask it for."""
    (hosts := Path("/run/lab/hosts/localhost:5000")).mkdir()
    (hosts / "hosts.toml").write_text('server = "http://127.0.0.1:5000"\n')
    images.push("private:1", images.layer({"pause": images.binary("catatonit")}, {}), Entrypoint=["/pause", "-P"])

    def fetch(path: str) -> bytes:
        request = Request(f"{images.REGISTRY}/v2/private/{path}", headers={"Accept": f"{images.OCI}.manifest.v1+json"})
        with urlopen(request) as reply:
            return reply.read()

    def stored(digest: str) -> str:
        return f"sha256/{digest[7:9]}/{digest[7:]}/data"

    manifest = fetch("manifests/1")
    digest, parts = images.digest(manifest), json.loads(manifest)
    files = {"manifests/testing": digest.encode(), f"manifests/{stored(digest)}": manifest}
    for each in (parts["config"], *parts["layers"]):
        files[f"blobs/{stored(each['digest'])}"] = fetch(f"blobs/{each['digest']}")
    return {f"var/registry/pause/{path}": data for path, data in files.items()}


def push_all(tools: Path) -> None:
    listed = subprocess.check_output([tools / "e2e.test", "--list-images"], text=True).split()
    listed.append("registry.k8s.io/e2e-test-images/sample-device-plugin:1.8.0")  # only a manifest names this one
    pki = {f"localhost.{kind}": Path(f"/etc/kubernetes/pki/etcd/server.{kind}").read_bytes() for kind in ("crt", "key")}
    agnhost = {"agnhost": (tools / "agnhost").read_bytes(), **pki, **images.with_libraries("curl", *NOT_APPLETS)}
    agnhost |= _private_registry()
    web = {"init": images.binary("catatonit"), "www/index.html": b"<html><body><h1>It works!</h1></body></html>\n"}
    serving = (_layer(web | {"bin/nginx": NGINX, "var/run/nginx.pid": b""}), {"Cmd": ["/init", "--", "nginx"]})
    made = {
        "agnhost": (
            _layer(
                agnhost,
                {"agnhost-2": "agnhost"}
                | {f"bin/{each.partition('.')[0]}": f"/usr/bin/{each}" for each in NOT_APPLETS},
            ),
            {"Entrypoint": ["/agnhost"], "Cmd": ["pause"]},
        ),
        "busybox": (
            _layer({"usr/bin/shell": SHELL}, {"bin/sh": "/usr/bin/shell"}),
            {"Cmd": ["sh"]},
        ),
        "glibc-dns-testing": (_layer(images.with_libraries("dd"), {"bin/dd": "/usr/bin/dd"}), {"Cmd": ["sh"]}),
        "httpd": serving,
        "ipc-utils": (_layer(images.with_libraries("ipcmk", "ipcrm", "ipcs")), {"Cmd": ["sh"]}),
        "kitten": (_layer(KITTEN), {"Cmd": ["sh"]}),
        "nginx": serving,
        "nonroot": (_layer({}), {"Cmd": ["sh"], "User": "1234"}),
        "nonewprivs": (_layer({"nnp": (tools / "nonewprivs").read_bytes()}, setuid="nnp"), {"Cmd": ["/nnp"]}),
        "sample-device-plugin": (
            _layer({"plugin": (tools / "sample-device-plugin").read_bytes()}),
            {"Entrypoint": ["/plugin"]},
        ),
    }
    for name in (each.partition("/")[2] for each in listed if each.startswith("registry.k8s.io/e2e-test-images/")):
        if found := made.get(name.rpartition("/")[2].partition(":")[0]):
            images.push(name, found[0], **found[1])
