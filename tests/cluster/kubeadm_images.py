"""Push the images that kubeadm names, made of the lab's own programs. usage: kubeadm_images.py NODE"""

import sys
from pathlib import Path

import images

VERSION = "v1.34.3"

images.push_basics()
proxy = {"usr/local/bin/kube-proxy": images.binary("kube-proxy"), **images.with_libraries("xtables-nft-multi")}
for pattern in ("*-linux-gnu/xtables/*.so", "*-linux-gnu/libm.so.6"):  # iptables loads these as it needs them
    proxy |= {str(path)[1:]: path.read_bytes() for path in Path("/usr/lib").glob(pattern)}
links = [f"usr/bin/ip{family}tables{verb}" for family in ("", "6") for verb in ("", "-save", "-restore")]
images.push(f"kube-proxy:{VERSION}", images.layer(proxy, dict.fromkeys(links, "xtables-nft-multi")))
if sys.argv[1] == "node1":
    images.push("etcd:3.5.16-0", images.layer(images.with_libraries("etcd"), {}))
    loader = images.with_libraries("true")  # they use no library, but are position-independent
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        images.push(f"{name}:{VERSION}", images.layer({f"bin/{name}": images.binary(name), **loader}, {}))
