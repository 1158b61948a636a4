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
