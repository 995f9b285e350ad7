"""Symbol stores' paths, and downloads from a server that each test starts on loopback."""

import contextlib
import gzip
import http.server
import json
import os
import pty
import re
import socket
import ssl
import subprocess
import threading
import types
import urllib.parse

import pytest

from support import coff, conda, harness, minidump

BASE = 0x180000000
DIRECT = {"no_proxy": "*", "NO_PROXY": "*"}


def link(folder, *flags):
    compiled = coff.compile_object("jit.c", folder / "jit.obj", *flags)
    harness.run(harness.tool("lld-link-19"), "/dll", "/noentry", "/nodefaultlib", "/debug",
                "/timestamp:4660", r"/pdbaltpath:D:\build\Game.amd64.pdb",
                f"/out:{folder}/game.dll", compiled)
    return (folder / "game.dll").read_bytes(), (folder / "game.pdb").read_bytes()


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    """The other build has the same timestamp and size, and so the same key."""
    folder = tmp_path_factory.mktemp("game")
    other_image, other_pdb = link(folder, "-DFACTOR=5")
    image, pdb = link(folder)
    headers = harness.run(harness.tool("llvm-readobj-19"), "-h", "--coff-debug-directory",
                          folder / "game.dll").stdout
    size = int(re.search(r"SizeOfImage: (\d+)", headers)[1])
    guid = re.search(r"PDBGUID: \{(.*)\}", headers)[1].replace("-", "")
    record = image[image.index(b"RSDS"):image.index(b".pdb\0") + 5]

    def forge(path, *names, record=record):
        bases = [BASE + (index << 24) for index in range(len(names))]
        return minidump.forge(path, [(base, name, record) for base, name in zip(bases, names)],
                              [(base + 0x1000, 0x20000) for base in bases], bytes(64), size, 4660)

    key = f"00001234{size:x}"
    return types.SimpleNamespace(
        image=image, pdb=pdb, other_image=other_image, other_pdb=other_pdb, forge=forge, key=key,
        record=record, dump=forge(folder.parent / "game.dmp", r"C:\app\Game.dll"),
        image_path=f"/Game.dll/{key}/Game.dll", pdb_path=f"/Game.amd64.pdb/{guid}1/Game.amd64.pdb")


@contextlib.contextmanager
def serving(answers, certificate=None):
    """An answer is the bytes of a file, or a function that takes the handler."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in {"Content_Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            server.asked.append(self.path)
            answer = answers.get(self.path)
            if callable(answer):
                answer(self)
            else:
                self.reply(404 if answer is None else 200, answer or b"")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def read(dump, cache, *urls, **env):
    """The function of the first frame, and the warnings."""
    report = harness.backstair_json("stack", dump, "--symbol-cache", cache,
                                    *(f"--symbol-server={url}" for url in urls),
                                    env={**DIRECT, **env})
    return report["threads"][0]["frames"][0].get("function"), "\n".join(report["warnings"])


def kept(cache):
    return {"/" + str(path.relative_to(cache)).lower(): path.read_bytes()
            for path in cache.rglob("*") if path.is_file()}


def test_each_missing_file_has_its_path_in_a_store(game, tmp_path):
    names = [f"part{number}.dll" for number in range(8)]
    said = harness.backstair("stack", game.forge(tmp_path / "x.dmp", *names)).stderr
    assert all(f" {name}/{game.key}/{name};" in said for name in names)
    assert f" {game.pdb_path[1:]};" in said and "--symbol-server" in said


def test_files_are_downloaded_once_into_a_store(game, tmp_path):
    files = {game.image_path: game.image, game.pdb_path: game.pdb}
    with serving({f"/symbols{path}": data for path, data in files.items()}) as server:
        for _ in range(2):
            assert read(game.dump, tmp_path / "a/b", f"{server.url}/symbols/") == ("outer", "")
    assert len(server.asked) == 2
    assert kept(tmp_path / "a/b") == {path.lower(): data for path, data in files.items()}
    assert harness.backstair("stack", game.dump, "--search", tmp_path / "a/b").stderr == ""


def test_nothing_is_downloaded_unasked_and_the_usual_cache(game, tmp_path):
    with serving({game.image_path: game.image}) as server:
        env = {**DIRECT, "_NT_SYMBOL_PATH": f"srv*{server.url}", "XDG_CACHE_HOME": tmp_path}
        harness.backstair("stack", game.dump, env=env)
        assert not server.asked and not os.listdir(tmp_path)
        harness.backstair("stack", game.dump, "--symbol-server", server.url, env=env)
    assert list(kept(tmp_path / "backstair/symbols")) == [game.image_path.lower()]


def test_not_found_leads_to_lower_case_and_to_the_next_server(game, tmp_path):
    lower = game.pdb_path.replace("Game", "game")
    with serving({}) as first, serving({lower: game.pdb}) as second:
        function, warnings = read(game.dump, tmp_path, first.url, second.url)
    assert first.asked == second.asked and first.asked[2:] == [game.pdb_path, lower]
    assert function == "outer" and list(kept(tmp_path)) == [lower.lower()]
    assert warnings.startswith("cannot find C:\\app\\Game.dll") and "\n" not in warnings


def test_redirects_and_compression(game, tmp_path):
    with serving({"/blob": game.image}) as blobs, serving({
            game.image_path: lambda h: h.reply(301, b"moved", Location="/next"),
            "/next": lambda h: h.reply(302, Location=f"{blobs.url}/blob"),
            game.pdb_path: lambda h: h.reply(200, gzip.compress(game.pdb), Content_Encoding="gzip"),
    }) as server:
        assert read(game.dump, tmp_path, server.url) == ("outer", "")
    assert set(kept(tmp_path).values()) == {game.image, game.pdb}


def test_a_refusal_leads_to_lower_case_too(game, tmp_path):
    with serving({game.pdb_path: lambda h: h.reply(403), game.image_path: game.image,
                  game.pdb_path.replace("Game", "game"): game.pdb}) as server:
        assert read(game.dump, tmp_path, server.url) == ("outer", "")


def certify(path, name="IP:127.0.0.1"):
    harness.run(harness.tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt",
                "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=test", "-addext",
                f"subjectAltName={name}", "-keyout", path.with_suffix(".key"), "-out", path)
    return path


def test_https_needs_a_certificate_that_is_trusted_and_for_that_host(game, tmp_path):
    files = {game.image_path: game.image, game.pdb_path: game.pdb}
    own, other = certify(tmp_path / "own.pem"), certify(tmp_path / "other.pem", "IP:127.0.0.2")
    for certificate, trusted in ((own, ""), (own, other), (other, other)):
        with serving(files, certificate) as server:
            _, warnings = read(game.dump, tmp_path / "cache", server.url, SSL_CERT_FILE=trusted)
        assert not server.asked and re.search("certificate.*not asked again", warnings)
    with serving(files, own) as server:
        assert read(game.dump, tmp_path / "cache", server.url, SSL_CERT_FILE=own) == ("outer", "")


def test_a_redirect_may_lead_to_https_and_never_from_it(game, tmp_path):
    own = certify(tmp_path / "own.pem")
    files = {"/pdb": game.pdb}
    with serving(files) as plain, serving(files, own) as secure:
        files[game.pdb_path] = lambda h: h.reply(302, Location=f"{plain.url}/pdb")
        assert read(game.dump, tmp_path, secure.url, SSL_CERT_FILE=own)[0] is None
        assert not plain.asked
        files[game.pdb_path] = lambda h: h.reply(302, Location=f"{secure.url}/pdb")
        assert read(game.dump, tmp_path, plain.url, SSL_CERT_FILE=own)[0] == "outer"


def test_a_password_is_not_shown_after_a_name_with_an_at_sign(game, tmp_path):
    with serving({game.pdb_path: b"other"}) as server:
        _, warnings = read(game.dump, tmp_path, server.url.replace("//", "//me@127.0.0.1:secret@"))
    assert "cannot download" in warnings and "secret" not in warnings


BAD = {
    "cut": (lambda h, good, other: h.reply(200, good[:-1], Content_Length=len(good)), "closed|end"),
    "short": (lambda h, good, other: h.reply(200, good[:1500]), "another file"),
    "wrong": (lambda h, good, other: h.reply(200, other), "another file.*differs"),
    "page": (lambda h, good, other: h.reply(200, b"<html>Log in</html>"), "another file"),
    "empty": (lambda h, good, other: h.reply(200), "another file"),
    "error": (lambda h, good, other: h.reply(500, good), "500"),
    "loop": (lambda h, good, other: h.reply(302, Location=h.path), "redirects")}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_download_is_neither_used_nor_kept(game, tmp_path, kind):
    answer, reason = BAD[kind]
    with serving({game.image_path: lambda h: answer(h, game.image, game.other_image),
                  game.pdb_path: lambda h: answer(h, game.pdb, game.other_pdb)}) as server:
        function, warnings = read(game.dump, tmp_path, server.url.replace("//", "//me:secret@"))
    assert function is None and not os.listdir(tmp_path) and "secret" not in warnings
    for name in ("Game.dll", "Game.amd64.pdb"):
        assert re.search(f"cannot download {name} from 127.0.0.1:.*({reason})", warnings)


def test_a_server_cannot_redirect_to_a_local_file(game, tmp_path):
    (tmp_path / "local").write_bytes(game.pdb)
    with serving({game.pdb_path: lambda h: h.reply(302, Location=f"file://{tmp_path}/local")}) as s:
        function, warnings = read(game.dump, tmp_path / "cache", s.url)
    assert function is None and "file" in warnings and not kept(tmp_path / "cache")


def test_a_damaged_file_in_the_cache_is_replaced(game, tmp_path):
    with serving({game.pdb_path: game.pdb}) as server:
        read(game.dump, tmp_path, server.url)
        next(tmp_path.glob("*/*/*")).write_bytes(game.other_pdb)
        assert read(game.dump, tmp_path, server.url)[0] == "outer"
    assert list(kept(tmp_path).values()) == [game.pdb]


def test_a_server_that_does_not_answer_is_asked_once(game, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        _, warnings = read(game.dump, tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert warnings.count("cannot download") == 1 and "not asked again" in warnings


def test_a_name_stays_one_component(game, tmp_path):
    names = {r"C:\a\..\..\up.dll": "up.dll", "../../x/slash.dll": "slash.dll",
             "%2e%2e%2fa b#c&é.dll": "%2e%2e%2fa b#c&é.dll", "C:stream": "stream"}
    refused = ["..", r"C:\a\.", ". .", "", "a?b.dll", "a\r\nb", "NUL.dll", "com1", "a" * 256]
    dump = game.forge(tmp_path / "x.dmp", *names, *refused, record=game.record[:24] + b"..\0")
    quoted = [urllib.parse.quote(name, safe="") for name in names.values()]
    answers = {f"/s/{name}/{game.key}/{name}": game.image for name in quoted}
    with serving(answers) as server:
        read(dump, tmp_path / "cache/inner", f"{server.url}/s")
    assert [path for path in server.asked if "amd64.pdb" not in path] == list(answers)
    assert set(kept(tmp_path / "cache")) == {f"/inner/{name}/{game.key}/{name}"
                                             for name in names.values()}


def test_progress_on_a_terminal_and_nothing_left_by_a_kill(game, tmp_path):
    done = threading.Event()

    def trickle(handler):
        handler.reply(200, bytes(5000), Content_Length=10000)
        with contextlib.suppress(OSError):
            while not done.wait(0.1):
                handler.wfile.write(b"\0")

    ours, theirs = pty.openpty()
    with serving({game.image_path: trickle}) as server, subprocess.Popen(
            [harness.built("backstair"), "stack", game.dump, "--symbol-server", server.url,
             "--symbol-cache", tmp_path], stderr=theirs, env={**os.environ, **DIRECT}) as process:
        os.close(theirs)
        try:
            shown = b""
            while not re.search(rb"downloading Game.dll: \d\d% \[#+ +\]", shown):
                shown += os.read(ours, 1000)
        finally:
            process.kill()
            done.set()
            os.close(ours)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("options, words", [
    (["--symbol-server", "symbols"], "http://"), (["--symbol-server", "file:///tmp"], "http://"),
    (["--symbol-cache", "."], "needs --symbol-server")])
def test_wrong_usage(game, options, words):
    assert words in harness.backstair("stack", game.dump, *options, status=2).stderr


def test_a_cache_that_cannot_be_written(game, tmp_path):
    (tmp_path / "file").touch()
    with serving({}) as server:
        assert "cannot make a file in" in read(game.dump, tmp_path / "file/cache", server.url)[1]


@pytest.mark.slow
@pytest.mark.unsanitized  # the command is cross-built
def test_the_command_on_windows(wine, game, tmp_path):
    libraries = conda.windows_programs("libcurl") / "Library/bin"
    for file in [*libraries.glob("*.dll"), *wine.built("backstair.exe").parent.glob("*backstair*")]:
        (tmp_path / file.name).symlink_to(file)
    with serving({game.image_path: game.other_image, game.pdb_path: game.pdb}) as server:
        for _ in range(2):
            report = json.loads(wine.run(
                tmp_path / "backstair.exe", "stack", wine.path(game.dump), "--json",
                "--symbol-server", server.url, "--symbol-cache", wine.path(tmp_path / "a/b"),
                env=DIRECT).stdout)
            assert report["threads"][0]["frames"][0]["function"] == "outer"
    assert server.asked.count(game.pdb_path) == 1 and "another file" in report["warnings"][0]
    assert kept(tmp_path / "a/b") == {game.pdb_path.lower(): game.pdb}
