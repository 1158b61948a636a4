import contextlib
import hashlib
import io
import itertools
import json
import re
import shlex
import tarfile
from functools import partial
from html import unescape
from urllib.parse import unquote

import pytest

from hipship.publish import site as publishing
from hipship.publish.site import publish_to
from hipship.util.errors import BadInputError
from support.killing import is_killed_at_change
from support.manifests import write_records
from support.wheels import make_wheel, members_of

URL = "https://example.org/wheels/"


@pytest.fixture
def dist(tmp_path):
    return tmp_path / "dist"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "my site"


def state_of(site):
    return {file: file.read_bytes() for file in site.rglob("*") if file.is_file()}


def commands_on(site):
    return list(map(unescape, re.findall("<pre>(.*)</pre>", (site / "index.html").read_text())))


def listed(site, index):
    page = json.loads((site / index / "demo/index.json").read_text())
    return [file["filename"].split("-")[1] for file in page["files"]]


def make_tarball(file, members):
    with tarfile.open(file, "w:gz") as tar:
        for name, text in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(text)
            tar.addfile(header, io.BytesIO(text.encode()))


def test_each_rocm_has_an_index_and_a_command_with_the_newest_first(dist, site):
    for version in ("1.9+rocm7.2", "1.10+rocm7.2", "2.0rc1+rocm7.2", "1.9+rocm10.0", "1.9"):
        make_wheel(dist, version=version)
    make_wheel(dist / "rocm6.4-lt", version="1.9+rocm6.4.debian", fields=["Requires-Dist: numpy"])
    make_wheel(dist / ".venv", "pip")
    publish_to(site, [dist], URL.rstrip("/"))
    assert commands_on(site) == [
        f"pip install --index-url {URL}universal/ demo==1.9",
        f"pip install --index-url {URL}rocm10.0/ demo==1.9+rocm10.0",
        f"pip install --index-url {URL}rocm7.2/ demo==1.10+rocm7.2",
        f"pip install --extra-index-url {URL}rocm6.4-lt/ demo==1.9+rocm6.4.debian",
    ]
    assert listed(site, "rocm7.2") == ["1.9+rocm7.2", "1.10+rocm7.2", "2.0rc1+rocm7.2"]


def test_both_forms_of_a_page_give_the_hashes_of_the_file_and_its_metadata(dist, site):
    wheel = make_wheel(dist, "My_Lib", "1.0+rocm7.2", fields=["Requires-Python: >=3.11,<4"])
    publish_to(site, [wheel], None)
    directory, metadata = (
        site / "rocm7.2/my-lib",
        members_of(wheel)[f"{wheel.name[:18]}.dist-info/METADATA"],
    )
    assert (directory / f"{wheel.name}.metadata").read_bytes() == metadata
    whole, core = (hashlib.sha256(data).hexdigest() for data in (wheel.read_bytes(), metadata))
    (file,) = json.loads((directory / "index.json").read_text())["files"]
    assert (file["hashes"], file["core-metadata"]) == ({"sha256": whole}, {"sha256": core})
    assert (
        f'href="My_Lib-1.0%2Brocm7.2-py3-none-any.whl#sha256={whole}" '
        f'data-requires-python="&gt;=3.11,&lt;4" data-core-metadata="sha256={core}"'
    ) in (directory / "index.html").read_text()


def test_an_sdist_is_listed_and_other_tarballs_are_not(dist, site):
    directory = make_wheel(dist / "rocm7.2", version="1.0+rocm7.2").parent
    make_tarball(directory / "demo-1.0.tar.gz", {"demo-1.0/PKG-INFO": "Name: demo\nVersion: 1.0\n"})
    make_tarball(directory / "demo_1.0.orig.tar.gz", {"demo-1.0/README": "about"})
    publish_to(site, [dist], URL)
    assert listed(site, "rocm7.2") == ["1.0.tar.gz", "1.0+rocm7.2"]
    assert commands_on(site) == [f"pip install --index-url {URL}rocm7.2/ demo==1.0+rocm7.2"]


@pytest.mark.parametrize("lost", ["nothing", "hipship-index.json", "rocm7.2/demo/index.html"])
def test_a_second_run_adds_and_loses_nothing(dist, site, lost):
    first = make_wheel(dist, version="1.0+rocm7.2")
    publish_to(site, [dist], URL)
    before = state_of(site)
    assert not publish_to(site, [dist], None).added
    assert state_of(site) == before
    first.unlink()
    (site / lost).unlink(missing_ok=True)
    make_wheel(dist, version="1.1+rocm7.2")
    publish_to(site, [dist], URL)
    assert listed(site, "rocm7.2") == ["1.0+rocm7.2", "1.1+rocm7.2"]
    assert set(before) < set(state_of(site))


@pytest.mark.parametrize("lost", ["nothing", "hipship-index.json", "rocm7.2/demo/*.whl"])
def test_other_bytes_under_a_published_name_change_nothing(dist, site, lost):
    make_wheel(dist, version="1.0+rocm7.2")
    publish_to(site, [dist], URL)
    for file in site.glob(lost):
        file.unlink()
    before = state_of(site)
    make_wheel(dist, "another")
    make_wheel(dist, version="1.0+rocm7.2", files={"demo.py": "changed"})
    with pytest.raises(BadInputError, match="a published file is never replaced"):
        publish_to(site, [dist], URL)
    assert state_of(site) == before


@pytest.mark.parametrize(
    "spelling", [{"name": "Demo"}, {"version": "1.0.0"}, {"tag": "py3.py2-none-any"}]
)
def test_another_spelling_of_a_published_name_is_that_name(dist, site, spelling):
    first = {"tag": "py2.py3-none-any"}
    publish_to(site, [make_wheel(dist, **first)], URL)
    with pytest.raises(BadInputError, match="a published file is never replaced"):
        publish_to(site, [make_wheel(dist, **first | spelling)], URL)


def test_two_new_files_of_one_name_are_both_named(dist, site):
    for directory in ("one", "two"):
        make_wheel(dist / directory, files={"demo.py": directory})
    with pytest.raises(BadInputError, match=r"one/demo.* and .*two/demo.* both would be univ"):
        publish_to(site, [dist], URL)


@pytest.mark.parametrize("name", ["universal_gemm", "rocm5_compat"])
def test_a_project_that_is_named_like_an_index_outlives_the_ledger(dist, site, name):
    publish_to(site, [make_wheel(dist, name, "1.0+rocm7.2")], URL)
    before = state_of(site)
    (site / "hipship-index.json").unlink()
    files = publish_to(site, [make_wheel(dist, name, "1.1+rocm7.2")], URL).ledger.files
    assert [(file.index, file.version[:3]) for file in files] == [
        ("rocm7.2", "1.0"),
        ("rocm7.2", "1.1"),
    ]
    assert set(before) < set(state_of(site))
    assert not publish_to(site, [site], URL).added


def test_a_run_that_is_stopped_at_any_write_leaves_a_site_that_works(dist, site, monkeypatch):
    def stopping(file):
        if not next(allowed, None):
            raise KeyboardInterrupt
        return replacing(file)

    replacing = publishing.replacing
    old = make_wheel(dist, version="1.0+rocm7.2")
    new = [make_wheel(dist, version=f"1.1+rocm{rocm}") for rocm in ("6.4", "7.2")]
    whole = publish_to(site, [old, *new], URL).ledger
    for count in itertools.count():
        directory, allowed = site.with_name(str(count)), iter([True] * count)
        publish_to(directory, [old], URL)
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(publishing, "replacing", stopping)
            publish_to(directory, new, URL)
            break
        for page in directory.rglob("index.html"):
            for link in re.findall('<a href="([^"#]*)', page.read_text()):
                assert (page.parent / unquote(link)).exists()
        assert "1.0+rocm7.2" in listed(directory, "rocm7.2")
        assert publish_to(directory, new, URL).ledger == whole
        assert commands_on(directory) == commands_on(site)
    assert count > 8


def test_an_sbom_that_comes_later_is_linked_and_stays(dist, site):
    wheel = make_wheel(dist)
    publish_to(site, [dist], URL)
    sbom = wheel.with_name(f"{wheel.name}.cdx.json")
    sbom.write_text("{}")
    publish_to(site, [dist], URL)
    sbom.unlink()
    publish_to(site, [dist], URL)
    assert f'{sbom.name}">SBOM' in (site / "index.html").read_text()


@pytest.mark.parametrize(
    ("requires", "flag", "extra"),
    [
        (['demo-a==1.0; extra == "a"', 'demo-a==1.0; extra == "all"'], "--index-url", "[all]"),
        (['demo-a==1.0; extra == "all"', 'numpy; extra == "all"'], "--extra-index-url", "[all]"),
        (['demo-a; extra == "a"', 'numpy; extra == "all"'], "--index-url", ""),
    ],
)
def test_the_command_can_reach_all_that_it_asks_for(dist, site, requires, flag, extra):
    make_wheel(dist, fields=["Provides-Extra: a", *(f"Requires-Dist: {r}" for r in requires)])
    make_wheel(dist, "demo_a")
    publish_to(site, [dist], URL)
    words = shlex.split(commands_on(site)[0].rpartition("&&")[2])
    assert words[2:] == [flag, f"{URL}universal/", f"demo{extra}==1.0"]


def test_a_damaged_copy_is_restored(dist, site):
    wheel = make_wheel(dist)
    publish_to(site, [dist], URL)
    (site / "universal/demo" / wheel.name).write_bytes(b"cut")
    publish_to(site, [dist], URL)
    assert (site / "universal/demo" / wheel.name).read_bytes() == wheel.read_bytes()


def test_a_summary_stays_text(dist, site):
    make_wheel(dist, fields=["Summary: <script>alert(1)</script>", 'Requires-Python: "><b>'])
    publish_to(site, [dist], URL)
    for page in site.rglob("*.html"):
        assert not re.search("<script|<b>", page.read_text())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda wheel: wheel.write_bytes(wheel.read_bytes()[:-30]), "no valid wheel: File is not"),
        (lambda wheel: wheel.rename(wheel.with_name("demo.whl")), "no valid wheel: Invalid wheel"),
        (lambda wheel: wheel.rename(str(wheel).replace("1.0-py", "2-py")), "that of demo 1.0"),
        (lambda wheel: wheel.rename(str(wheel).replace(".whl", " (1).whl")), "no valid wheel"),
        (lambda wheel: wheel.unlink(), "there is no wheel or sdist in"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(dist, site, spoil, message):
    spoil(make_wheel(dist))
    with pytest.raises(BadInputError, match=message):
        publish_to(site, [dist], URL)
    assert not site.exists()


@pytest.mark.parametrize("url", ["", "example.org", "https://a/b c", "https://me:secret@a/"])
def test_a_bad_address_is_refused(dist, site, url):
    with pytest.raises(BadInputError, match="--url"):
        publish_to(site, [make_wheel(dist)], url)


@pytest.mark.parametrize(
    "name",
    [
        "index.html",
        "universal/index.html",
        "universal/index.json",
        "universal/demo/index.json",
        "universal/demo/demo-1.0-py3-none-any.whl.metadata",
    ],
)
def test_a_file_of_another_site_is_kept(dist, site, name):
    (site / name).parent.mkdir(parents=True)
    (site / name).write_text("our manual")
    with pytest.raises(BadInputError, match=f"{name} is .*not hipship's"):
        publish_to(site, [make_wheel(dist)], URL)
    assert list(state_of(site).values()) == [b"our manual"]


def test_a_link_to_a_page_that_is_not_built_yet_is_kept(dist, site):
    site.mkdir()
    (site / "index.html").symlink_to("../build/index.html")
    with pytest.raises(BadInputError, match="is not hipship's page"):
        publish_to(site, [make_wheel(dist)], URL)


def make_sdist(directory, **fields):
    directory.mkdir(parents=True, exist_ok=True)
    make_tarball(directory / "demo-1.0.tar.gz", {"demo-1.0/PKG-INFO": "Name: demo\nVersion: 1.0\n"})
    return write_records(directory / "demo-1.0.tar.gz", "rocm7.2-sdist", **fields)


def test_a_rerun_after_a_kill_at_any_moment_gives_the_site_of_a_clean_run(dist, site):
    def published(directory):
        directory.mkdir()
        (directory / ".notes.md.1.partial").write_text("not ours")
        return partial(publish_to, directory, [dist], URL)

    def relative_state(directory):
        return {file.relative_to(directory): data for file, data in state_of(directory).items()}

    write_records(make_wheel(dist, version="1.0+rocm7.2"), archs=["gfx90a"], features={"lt": True})
    make_sdist(dist)
    published(site)()
    for number in itertools.count():
        run = published(directory := site.with_name(str(number)))
        if not is_killed_at_change(number, run):
            break
        run()
        assert relative_state(directory) == relative_state(site)
    assert number > 10
    assert (site / ".notes.md.1.partial").exists()


def test_an_sdist_with_untracked_files_is_refused_and_a_wheel_is_not(dist, site):
    wheel = write_records(make_wheel(dist, version="1.0+rocm7.2"), untracked=["notes.txt"])
    make_sdist(dist, untracked=["notes.txt", "keys/deploy.pem"])
    with pytest.raises(BadInputError, match=r"does not track: notes.txt, keys/deploy.pem") as error:
        publish_to(site, [dist], URL)
    assert "Commit or ignore them" in error.value.remedy
    assert not site.exists()
    assert len(publish_to(site, [wheel], URL).added) == 1
    make_sdist(dist)
    assert len(publish_to(site, [dist], URL).added) == 1


def test_only_current_artifacts_and_their_records_reach_the_site(dist, site):
    wheel = write_records(make_wheel(dist / "rocm7.2", version="1.1+rocm7.2"))
    write_records(make_wheel(dist / ".previous/rocm7.2-wheel-0", version="1.0+rocm7.2"))
    for name in (".env", "notes.txt", f".{wheel.name}", f"{wheel.name}.log"):
        (wheel.parent / name).write_text("secret")
    # A deb's source may be an sdist in all but name.
    write_records(make_sdist(wheel.parent), "rocm7.2-deb")
    publish_to(site, [dist], URL)
    assert {file.name.replace(wheel.name, "WHEEL") for file in state_of(site)} == {
        *("WHEEL", "WHEEL.metadata", "WHEEL.cdx.json"),
        *("index.html", "index.json", "hipship-index.json"),
    }
