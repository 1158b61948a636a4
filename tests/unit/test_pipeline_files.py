import json
import shutil
import subprocess

import yaml

from support.command import replace_in


def test_check_fails_once_the_recipe_has_moved_on(hipship, recipe_file):
    file = hipship.cwd / ".gitlab-ci.yml"
    hipship("ci", "gitlab")
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    hipship("ci", "gitlab", "--check")
    replace_in(recipe_file, "[matrix]", '[ci]\ngitlab-tags = "big"\n[matrix]')
    assert "+  - big" in hipship("ci", "gitlab", "--check", expect=1).stderr
    assert "big" not in file.read_text()


def test_a_pipeline_of_the_users_own_is_kept(hipship):
    (hipship.cwd / ".gitlab-ci.yml").write_text("mine: {}\n")
    assert "was not written by hipship" in hipship("ci", "gitlab", expect=2).stderr
    assert (hipship.cwd / ".gitlab-ci.yml").read_text() == "mine: {}\n"


def github_jobs(hipship):
    hipship("ci", "github")
    return yaml.safe_load((hipship.cwd / ".github/workflows/hipship.yml").read_text())["jobs"]


def test_an_image_with_no_git_gets_it_before_the_checkout(hipship, recipe_file, tmp_path):
    replace_in(recipe_file, "[matrix]", '[ci]\nchecks.lint = "true"\n[matrix]')
    image = tmp_path / "image"
    image.mkdir()
    for name in ("env", "grep"):
        (image / name).symlink_to(shutil.which(name))
    for name, script in {"id": "echo 0", "apt-get": 'echo "$@"'}.items():
        (image / name).write_text(f"#!/bin/sh\n{script}\n")
        (image / name).chmod(0o755)
    for job in github_jobs(hipship).values():
        first, second, *_ = job["steps"]
        said = subprocess.check_output(["/bin/sh", "-ec", first["run"]], env={"PATH": str(image)})
        assert said.split()[-1] == b"git"
        assert second["uses"].startswith("actions/checkout")


def test_a_container_learns_which_gpus_are_the_runners_and_caches_its_sdk(hipship, recipe_file):
    runners = '[ci.runners]\ngfx1201 = { labels = "radeon", image = "debian" }\n[matrix]'
    replace_in(recipe_file, "[matrix]", runners)
    hipship("ci", "plan", "--github", "outputs")
    (job,) = json.loads((hipship.cwd / "outputs").read_text().partition("tests=")[2])
    options = json.loads(job["container"])["options"]
    for runtime in ("ROCR", "HIP", "CUDA"):
        assert f"--env {runtime}_VISIBLE_DEVICES " in options
    assert job["cache"].startswith("hipship-sdk-7.2-")


def test_no_check_takes_the_place_of_another(hipship, recipe_file):
    replace_in(recipe_file, "[matrix]", '[ci.checks]\n"a.b" = "false"\nA-b = "true"\n[matrix]')
    assert "a.b and A-b would both be" in hipship("ci", "github", expect=2).stderr
