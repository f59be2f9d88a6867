"""Stand-ins for the Dockerfile's base images, made of this machine's own programs, so that none is pulled."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from rig import DIST

NOT_NEEDED = {"site-packages", "dist-packages", "test", "__pycache__", "idlelib", "ensurepip", "lib2to3"}


def libraries(binaries):
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    return {Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)}


def import_image(tag, label, *, programs, files=None, linked_by=()):
    """Each program keeps its own path, so that it finds its libraries, and is linked from /bin."""
    programs = {name: Path(path).resolve() for name, path in {"sh": "/bin/sh", **programs}.items()}
    own_paths = {*programs.values(), *libraries([*programs.values(), *linked_by])}
    command = ["docker", "import", "--change", f"LABEL {label}", "-", tag]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE) as docker,
        tarfile.open(fileobj=docker.stdin, mode="w|", dereference=True) as tar,
    ):
        for inside, outside in {**{path: path for path in own_paths}, **(files or {})}.items():
            tar.add(outside, str(inside))
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(scratch)
        for name, path in programs.items():
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, str(path)
            tar.addfile(link)
    assert docker.returncode == 0
    return tag


def python_library():
    root = Path(sysconfig.get_path("stdlib"))
    modules = (path for pattern in ("*.py", "*.so") for path in root.rglob(pattern))
    return {path: path for path in modules if not NOT_NEEDED & set(path.relative_to(root).parts)}


def stand_ins(name, label, authorities):
    """The Dockerfile's build arguments. Rust's has `authorities` and Debian's has none."""
    library = python_library()
    contents = {
        "RUST_IMAGE": {
            "programs": {},
            "files": {"/dist": DIST, "/etc/ssl/certs/ca-certificates.crt": authorities},
        },
        "DEBIAN_IMAGE": {"programs": {}, "linked_by": [DIST / "ragweir-bridge"]},
        "ENVOY_IMAGE": {"programs": {}, "files": {"/usr/local/bin/envoy": shutil.which("envoy")}},
        "REDIS_IMAGE": {
            "programs": {"redis-server": shutil.which("redis-server")},
            "linked_by": [DIST / "ragweir", shutil.which("envoy")],
        },
        "PYTHON_IMAGE": {
            "programs": {"python3": sys.executable},
            "files": library,
            "linked_by": [path for path in library if path.suffix == ".so"],
        },
    }
    return {key: import_image(f"{name}-{key.lower()}", label, **image) for key, image in contents.items()}
