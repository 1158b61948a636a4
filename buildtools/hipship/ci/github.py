"""A GitHub Actions workflow."""

import json
import re
from collections.abc import Sequence

from hipship.ci.jobs import Job, Jobs
from hipship.ci.pipeline import ARTIFACTS, CACHED_DIRECTORIES, EARLIER, REPORT, RESULTS, Scripts
from hipship.config.model import EVENT_TIERS, Check, Ci
from hipship.util.errors import BadInputError

DEFAULT_FILE = ".github/workflows/hipship.yml"
Table = dict[str, object]

_MOST_JOBS = 256
_TIER = (
    "inputs.tier || (github.event_name == 'pull_request' && 'pull-request')"
    " || (github.event_name == 'schedule' && 'nightly') || 'merge'"
)
# A fork that was deleted has no name, and counts too.
_IS_FORK = (
    "github.event_name == 'pull_request'"
    " && github.event.pull_request.head.repo.full_name != github.repository"
)
# GitHub's standard runners. Any other label may be a self-hosted runner's.
_HOSTED = re.compile(r"ubuntu-(latest|\d\d\.04)(-arm)?")
_DEFAULT_HOSTED = "ubuntu-24.04"
_CHECKOUT = {
    "uses": "actions/checkout@v5",
    # A project's version may come from its tags.
    "with": {"persist-credentials": False, "submodules": "recursive", "fetch-depth": 0},
}
# A container's user is not the checkout's owner, so git would refuse to read it.
_SAFE_DIRECTORY = {
    "name": "Let git read the checkout",
    "if": "fromJSON(matrix.container)",
    "run": 'git config --global --add safe.directory "$GITHUB_WORKSPACE"',
}
_VENV = 'echo "HIPSHIP_VENV=$RUNNER_TEMP/hipship" >>"$GITHUB_ENV"'
_GATE = """\
for result in $RESULTS; do
  [ "$result" = success ] || { echo "a job ended as: $result"; exit 1; }
done
"""


def workflow(scripts: Scripts, file: str, tiers: Sequence[str]) -> Table:
    config = scripts.config
    checks = _checks(config)
    variables = {"HIPSHIP_TIER": _expression(_TIER)}
    if not config.trust_forks:
        variables["HIPSHIP_FORK"] = _expression(f"{_IS_FORK} && 'true' || ''")
    choice = {
        "type": "choice",
        "options": list(dict.fromkeys([*EVENT_TIERS, *tiers])),
        "default": "merge",
    }
    return {
        "name": "hipship",
        "on": {
            "pull_request": {},
            "merge_group": {},
            "push": {"branches": [config.branch]},
            "schedule": [{"cron": config.nightly}],
            "workflow_dispatch": {"inputs": {"tier": {"description": "The tier to run", **choice}}},
        },
        "permissions": {"contents": "read"},
        "concurrency": {
            "group": "${{ github.workflow }}-${{ github.event.number || github.run_id }}",
            "cancel-in-progress": True,
        },
        "env": variables,
        "jobs": {
            "plan": _plan(scripts, file),
            "build": _build(scripts),
            "test": _test(scripts),
            **{name: _check(scripts, check) for name, check in checks.items()},
            "summary": _summary(scripts, checks),
        },
    }


def outputs(jobs: Jobs, config: Ci) -> str:
    """The set-up job's lines for $GITHUB_OUTPUT."""

    def entry(job: Job) -> Table:
        return {
            "name": job.name,
            "folder": job.directory,
            "flags": " ".join(job.flags),
            "labels": list(job.labels or config.github_runner),
            "container": json.dumps(
                job.image and {"image": job.image, "options": job.container_options}
            ),
            "sandbox": job.is_sandboxed,
            # The runner of a GPU keeps its own, but not what was in a container.
            "cache": "" if job.labels and not job.image else job.cache_key or "",
        }

    if max(len(jobs.builds), len(jobs.tests)) > _MOST_JOBS:
        raise BadInputError(
            f"GitHub takes at most {_MOST_JOBS} jobs in a matrix", "Narrow the tier."
        )
    matrices = {"builds": jobs.builds, "tests": jobs.tests}
    return "".join(
        f"{name}={json.dumps(list(map(entry, each)))}\n" for name, each in matrices.items()
    )


def _checks(config: Ci) -> dict[str, Check]:
    """By the job's identifier, which has fewer characters than a name, and no case."""
    names: dict[str, str] = {}
    for name in config.checks:
        job = f"check-{name.lower()}".replace(".", "-").replace("+", "-")
        if names.setdefault(job, name) != name:
            raise BadInputError(
                f"ci.checks: {names[job]} and {name} would both be the job {job}", "Rename one."
            )
    return {job: config.checks[name] for job, name in names.items()}


def _expression(text: str) -> str:
    return "${{ " + text + " }}"


def _list_literal(words: Sequence[str]) -> str:
    escaped = json.dumps(words).replace("'", "''")
    return f"fromJSON('{escaped}')"


def _hosted_label(config: Ci) -> str | None:
    """Return the CPU runner's label, if that runner is GitHub's own."""
    label = " ".join(config.github_runner)
    return label if _HOSTED.fullmatch(label) else None


def _runs_on(config: Ci, labels: str) -> str:
    """Return an expression that gives `labels`, or for a fork a runner of GitHub's.

    The workflow decides this, since the plan comes from the fork's recipe and code.
    """
    if config.trust_forks:
        return _expression(labels)
    return _expression(f"{_IS_FORK} && '{_hosted_label(config) or _DEFAULT_HOSTED}' || {labels}")


def _on_cpu(config: Ci, steps: Sequence[object], **keys: object) -> Table:
    runner: object = list(config.github_runner)
    if not config.trust_forks and not _hosted_label(config):
        runner = _runs_on(config, _list_literal(config.github_runner))
    return {**keys, "runs-on": runner, "steps": list(steps)}


def _is_in_tiers(tiers: Sequence[str]) -> str:
    return f"contains({_list_literal(tiers)}, {_TIER})"


def _check(scripts: Scripts, check: Check) -> Table:
    keys = {"if": _is_in_tiers(check.tiers)} if check.tiers else {}
    return _on_cpu(scripts.config, [*_checkout(scripts), {"run": check.command}], **keys)


def _checkout(scripts: Scripts) -> list[object]:
    """Without git, the action refuses to fetch submodules, and fails."""
    return [{"name": "Install git", "run": scripts.install_git}, _CHECKOUT]


def _start(scripts: Scripts, install: str) -> list[object]:
    return [
        *_checkout(scripts),
        {"name": "Choose a folder", "run": _VENV},
        {"name": "Install hipship", "run": install},
    ]


def _upload(name: str, path: str, condition: str = "always()") -> Table:
    inputs = {"name": name, "path": path, "overwrite": True}
    return {"if": condition, "uses": "actions/upload-artifact@v4", "with": inputs}


def _download(**inputs: object) -> Table:
    return {"uses": "actions/download-artifact@v5", "with": inputs}


def _cache(path: str, key: str, action: str = "actions/cache@v4", earlier: str = "") -> Table:
    older = {"restore-keys": earlier} if earlier else {}
    return {"uses": action, "with": {"path": path, "key": key, **older}}


def _plan(scripts: Scripts, file: str) -> Table:
    steps = [
        *_start(scripts, scripts.install),
        {"name": "Check this file", "run": scripts.check("github", file)},
        {
            "name": "Compute the matrix",
            "id": "plan",
            "run": scripts.plan('--github "$GITHUB_OUTPUT"'),
        },
    ]
    names = {name: f"${{{{ steps.plan.outputs.{name} }}}}" for name in ("builds", "tests")}
    return _on_cpu(scripts.config, steps, outputs=names)


def _in_matrix(scripts: Scripts, verb: str, needs: list[str], steps: list[object]) -> Table:
    directories = "".join(f"~/.cache/hipship/{name}\n" for name in CACHED_DIRECTORIES)
    # One SDK's failed build must not keep the others from their tests.
    is_planned = f"needs.plan.result == 'success' && needs.plan.outputs.{verb}s != '[]'"
    return {
        "name": f"{verb} ${{{{ matrix.name }}}}",
        "needs": needs,
        "if": f"${{{{ !cancelled() && {is_planned} }}}}",
        "strategy": {
            "fail-fast": False,
            "matrix": {"include": f"${{{{ fromJSON(needs.plan.outputs.{verb}s) }}}}"},
        },
        "runs-on": _runs_on(scripts.config, "matrix.labels"),
        "container": "${{ fromJSON(matrix.container) }}",
        "env": {"HIPSHIP_FLAGS": "${{ matrix.flags }}", "HIPSHIP_SANDBOX": "${{ matrix.sandbox }}"},
        "steps": [
            *_start(scripts, scripts.install_for_job),
            _SAFE_DIRECTORY,
            {"if": "matrix.cache", **_cache(directories, "${{ matrix.cache }}")},
            *steps,
            _upload(f"results-{verb}-${{{{ matrix.name }}}}", RESULTS),
        ],
    }


def _build(scripts: Scripts) -> Table:
    prefix = "hipship-ccache-${{ matrix.name }}-"
    steps: list[object] = [
        {
            "if": "matrix.cache",
            **_cache("~/.cache/hipship/ccache", prefix + "${{ github.sha }}", earlier=prefix),
        },
        {"name": "Build", "run": scripts.build},
        _upload("dist-${{ matrix.folder }}", ARTIFACTS, "success()"),
    ]
    return _in_matrix(scripts, "build", ["plan"], steps)


def _test(scripts: Scripts) -> Table:
    steps: list[object] = [
        _download(name="dist-${{ matrix.folder }}", path=ARTIFACTS),
        {"name": "Test", "run": scripts.test},
    ]
    return _in_matrix(scripts, "test", ["plan", "build"], steps)


def _summary(scripts: Scripts, checks: dict[str, Check]) -> Table:
    results = [_expression("needs.plan.result")]
    for name, check in checks.items():
        result = f"needs.{name}.result"
        if check.tiers:
            result = f"!{_is_in_tiers(check.tiers)} && 'success' || {result}"
        results.append(_expression(result))
    results += [
        f"${{{{ needs.plan.outputs.{verb}s == '[]' && 'success' || needs.{verb}.result }}}}"
        for verb in ("build", "test")
    ]
    key, is_kept = (
        "hipship-results-${{ github.run_id }}-${{ github.run_attempt }}",
        "always() && github.event_name != 'pull_request'",
    )
    steps = [
        *_start(scripts, scripts.install),
        _download(pattern="results-*", path=RESULTS),
        _cache(EARLIER, key, "actions/cache/restore@v4", "hipship-results-"),
        {"name": "Report", "run": scripts.report('"$GITHUB_STEP_SUMMARY"')},
        {
            "name": "Require every job",
            "if": "always()",
            "env": {"RESULTS": " ".join(results)},
            "run": _GATE,
        },
        _upload("report", REPORT),
        {"name": "Keep the results for the next run", "if": is_kept, "run": scripts.keep_results},
        {"if": is_kept, **_cache(EARLIER, key, "actions/cache/save@v4")},
    ]
    # GitHub takes a required job that was skipped for one that passed, so this one always runs.
    keys = {"name": "hipship", "needs": ["plan", "build", "test", *checks], "if": "always()"}
    return _on_cpu(scripts.config, steps, **keys)
