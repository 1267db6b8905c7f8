"""Stand-ins on loopback for upstream's host of wheels, and for GitHub's answers about commits."""

import contextlib
import functools
import http.server
import json
import platform
import threading
import zipfile
from urllib.parse import quote

from vllm_workbook.builds.likeness import record_digest

LAGGING = "0.30.1rc1.dev2100"  # as main calls itself, months after that release


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class WheelHost:
    def __init__(self, root, address):
        self.root = root
        self.variables = {"VLLM_WORKBOOK_WHEELS": address, "GITHUB_API_URL": f"{address}/api"}

    def publish(self, commit, files, requirements=(), machine=None):
        """A wheel with these files, under the commit and as the nightly."""
        version, tag = f"{LAGGING}+g{commit[:9]}", f"manylinux_2_28_{machine or platform.machine()}"
        about, name = f"vllm-{version}.dist-info", f"vllm-{version}-cp38-abi3-{tag}.whl"
        lines = ["Metadata-Version: 2.1", "Name: vllm", f"Version: {version}"]
        files = files | {
            "vllm/_version.py": f"__version__ = '{version}'\n__version_tuple__ = (0, 30, 1)\n".encode(),
            f"{about}/METADATA": "\n".join(lines + [f"Requires-Dist: {each}" for each in requirements]).encode(),
            f"{about}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp38-abi3-{tag}\n".encode(),
        }
        record = [f'"{path}",{record_digest(content)},{len(content)}' for path, content in files.items()]
        files[f"{about}/RECORD"] = "\n".join([*record, f"{about}/RECORD,,"]).encode()
        (self.root / commit).mkdir()
        with zipfile.ZipFile(self.root / commit / name, "w") as wheel:
            for path, content in files.items():
                wheel.writestr(path, content)
        entry = {"package_name": "vllm", "version": version, "platform_tag": tag, "filename": name}
        for key in (commit, "nightly"):
            self.write(f"{key}/vllm/metadata.json", [entry | {"path": f"../../{commit}/{quote(name)}"}])
        self.tell_of(commit, "2026-12-28")
        return self.root / commit / name

    def tell_of(self, commit, day):
        answer = {"sha": commit, "commit": {"committer": {"date": f"{day}T12:00:00Z"}}}
        for name in (commit, commit[:9]):
            self.write(f"api/repos/vllm-project/vllm/commits/{name}", answer)

    def write(self, path, data):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(json.dumps(data))


@contextlib.contextmanager
def wheel_host(root):
    root.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Files, directory=root)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield WheelHost(root, f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
