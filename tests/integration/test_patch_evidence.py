"""refresh drops a patch, or a part of one, only where upstream is known to have it."""

import random
import shutil

import pytest

from support.patching import (
    commit,
    contents,
    diff,
    numbered,
    on_series,
    patch_command,
    run,
    write,
    write_series,
)

OLD = {name: numbered().replace("line", name) for name in "ab"}


def edited(name, *numbers, text="ours"):
    return numbered(**{f"line{n}": f"{text} {n}" for n in numbers}).replace("line", name)


SERIES = {
    "a.patch": diff("a", OLD["a"], edited("a", 5, 8, 25)),
    "b.patch": diff("b", OLD["b"], edited("b", 9)),
}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    write(tmp_path / "old", OLD)
    write_series(tmp_path / "series", SERIES)
    return write(tmp_path / "tree", OLD)


def refresh(tree, *flags, **options):
    return on_series(tree.parent, "refresh", *flags, **options)


def assert_refused(tree, *flags):
    before = contents(tree.parent / "series"), contents(tree)
    assert "applied by hand" in refresh(tree, *flags, expect=2).stderr
    assert (contents(tree.parent / "series"), contents(tree)) == before


def release(tree):
    commit(tree)
    run(tree, "git", "tag", "--force", "release")


@pytest.mark.parametrize("state", ["no git", "unstaged", "staged", "committed"])
@pytest.mark.parametrize("lines", [(5, 8, 25), (25,), (8,)], ids=["all", "a hunk", "half a hunk"])
def test_what_was_applied_by_hand_is_not_dropped(tree, state, lines):
    if state != "no git":
        release(tree)
    write(tree, {"a": edited("a", *lines)})
    if state == "staged":
        run(tree, "git", "add", "a")
    if state == "committed":
        commit(tree)
    assert_refused(tree)
    assert_refused(tree, "--from=old")
    if state != "no git":
        assert set(refresh(tree, "--against=release").statuses.values()) == {"unchanged"}


def test_a_branch_that_is_kept_with_its_only_patch_applied_is_not_upstream(tree):
    write_series(tree.parent / "series", {"b.patch": SERIES["b.patch"]})
    release(write(tree, {"b": edited("b", 9)}))
    assert_refused(tree)
    assert refresh(tree, "--against=HEAD").statuses == {"b.patch": "upstream"}


def test_uncommitted_changes_do_not_count_in_a_checkout_that_is_named(tree):
    commit(tree)
    write(tree, {"b": edited("b", 9)})
    assert_refused(tree, "--against=tree")
    commit(tree)
    assert refresh(tree, "--against=tree").statuses["b.patch"] == "upstream"


def test_what_was_pulled_from_upstream_is_dropped_even_under_applied_patches(tree):
    upstream = tree.rename(tree.parent / "upstream")
    commit(write(upstream, {"a": edited("a", 25), "b": edited("b", 9)}))
    run(tree.parent, "git", "clone", "upstream", "tree")
    commit(write(tree, {"packaging": "ours\n"}))
    write_series(tree.parent / "other", {"more": diff("b", edited("b", 9), edited("b", 9, 20))})
    shutil.copy(tree.parent / "other/more", tree.parent / "series")
    write(tree.parent / "series", {"series": "a.patch\nb.patch\nmore\n"})
    patch_command(tree.parent, "apply", "--series=other", "--tree=tree")
    statuses = refresh(tree).statuses
    assert statuses == {"a.patch": "refreshed", "b.patch": "upstream", "more": "unchanged"}


@pytest.mark.parametrize(
    "change",
    ["chmod +x a", "mv a c", "rm a", "echo new > c", "touch c", "printf '\\0' > a", "cp a c"],
)
def test_a_mode_name_or_binary_change_applied_by_hand_is_not_dropped(tree, change):
    release(tree)
    run(tree, "sh", "-c", f"{change} && git add --all")
    patch = run(tree, "git", "diff", "--cached", "--binary", "--find-copies-harder")
    write(tree.parent / "series", {"a.patch": patch})
    assert_refused(tree, "--from=old")


def test_a_patch_that_was_applied_to_a_renamed_file_is_not_dropped(tree):
    write(tree, {"b": None, "src/b": edited("b", 9)})
    assert_refused(tree, "--from=old")


def test_a_patch_that_now_applies_to_a_copy_of_its_lines_is_not_dropped(tree):
    write(tree.parent / "old", {"b": OLD["b"] * 2})
    write(tree, {"b": edited("b", 9) + OLD["b"]})
    assert_refused(tree, "--from=old")


@pytest.mark.parametrize("seed", range(12))
def test_an_unpacked_release_is_refused_exactly_if_it_has_some_of_the_patch(tree, seed):
    generator = random.Random(seed)
    places = generator.sample(range(1, 31, 2), 6)
    ours = {
        f"line{n}": generator.choice(["gone", f"ours {n}", f"line {n}\n+{n}"]) for n in places[:4]
    }
    theirs = {f"line{n}": f"theirs {n}" for n in places[4:]}
    by_hand = dict(list(ours.items())[: seed % 3])

    def text(changes):
        return numbered(**changes).replace("gone\n", "")

    write(tree.parent / "old", {"a": text({})})
    write_series(tree.parent / "series", {"p": diff("a", text({}), text(ours))})
    write(tree, {"a": text(theirs | by_hand)})
    if by_hand:
        assert_refused(tree, *(["--from=old"] if seed % 2 else []))
    else:
        refresh(tree, "--from=old")
        patch_command(tree.parent, "apply", "--series=series", "--tree=tree")
        assert (tree / "a").read_text() == text(theirs | ours)
