"""A small signed Debian archive on loopback, for states and faults that the real one won't show."""

import hashlib
import http.server
import subprocess
import threading
from email.utils import formatdate
from urllib.parse import unquote

from hipship.sdk.root.provider import BASE_TOOLS


class Server:
    """Serves a directory, and can cut the next responses for some files in half."""

    def __init__(self, directory):
        self.requests = []
        self.cut = lambda path: False
        server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                server.requests.append(self.path)
                file = directory / unquote(self.path).lstrip("/")
                if not file.is_file():
                    self.send_error(404)
                    return
                contents = file.read_bytes()
                self.send_response(200)
                self.send_header("Content-Length", str(len(contents)))
                self.end_headers()
                self.wfile.write(
                    contents[: len(contents) // 2] if server.cut(self.path) else contents
                )

            def log_message(self, *arguments):
                pass

        self._http = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()


class Signer:
    def __init__(self, home):
        self._gpg = ["gpg", "--homedir", str(home), "--batch", "--quiet", "--passphrase", ""]
        self.keyring = home / "keyring.gpg"
        subprocess.run([*self._gpg, "--quick-generate-key", "archive", "ed25519"], check=True)
        subprocess.run([*self._gpg, "--output", self.keyring, "--export"], check=True)
        self._home = home

    def sign(self, text):
        return subprocess.check_output([*self._gpg, "--clearsign"], input=text.encode())

    def close(self):
        subprocess.run(["gpgconf", "--homedir", self._home, "--kill", "gpg-agent"], check=True)


def rocm_packages(version):
    """Return each package's version and further control fields, by its name."""
    runtime = f"libamdhip64-{version[0]}"
    return {
        runtime: (version, ""),
        "libamdhip64-dev": (version, f"Depends: {runtime}\n"),
        "librocblas-dev": (version, f"Depends: {runtime}\n"),
        "hipcc": (version, ""),
    }


def base_packages():
    return {**dict.fromkeys(BASE_TOOLS, ("1", "")), "dpkg": ("1", "Essential: yes\n")}


def write_suite(directory, signer, suite, packages, *, is_expired=False):
    stanzas = []
    for key, (version, fields) in packages.items():
        name = key.partition("=")[0]  # "a=1" and "a=2" are two versions of a.
        path, contents = (
            f"pool/main/{name}_{version}_amd64.deb",
            f"{name} {version}\n".encode() * 999,
        )
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(contents)
        stanzas.append(
            f"Package: {name}\nVersion: {version}\nArchitecture: amd64\n{fields}Filename: {path}\n"
            f"Size: {len(contents)}\nSHA256: {hashlib.sha256(contents).hexdigest()}\n"
        )
    index = "\n".join(stanzas).encode()
    (directory / f"dists/{suite}/main/binary-amd64").mkdir(parents=True, exist_ok=True)
    (directory / f"dists/{suite}/main/binary-amd64/Packages").write_bytes(index)
    dates = f"Date: {formatdate(usegmt=True)}"
    if is_expired:
        dates = "Date: Mon, 01 Jan 2024 00:00:00 UTC\nValid-Until: Mon, 08 Jan 2024 00:00:00 UTC"
    release = (
        f"Suite: {suite}\nCodename: {suite}\n{dates}\nArchitectures: amd64\nComponents: main\n"
        f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} main/binary-amd64/Packages\n"
    )
    (directory / f"dists/{suite}/InRelease").write_bytes(signer.sign(release))
