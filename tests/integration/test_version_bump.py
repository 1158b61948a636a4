"""A new version keeps the previous one's artifacts, where no later step uses them."""

from support.command import replace_in


def test_the_last_versions_files_are_set_aside(hipship):
    dist = hipship.cwd / "dist"
    hipship("build")
    first = {file.name: file.read_bytes() for file in dist.glob("rocm5.7/*")}
    replace_in(hipship.cwd / "pyproject.toml", 'version = "1.0"', 'version = "1.1"')
    stderr = hipship("build").stderr

    (aside,) = dist.glob(".previous/*")
    assert str(aside) in stderr
    assert {file.name: file.read_bytes() for file in aside.iterdir()} == first
    assert [file.name[:9] for file in dist.glob("*/*.whl")] == ["scale-1.1"]
    (index,) = hipship("index", "--json").json["indexes"]
    assert len(index["files"]) == 1
    assert hipship("build", "--json").cells["rocm5.7-wheel"]["status"] == "cached"
