"""A GitLab pipeline, whose set-up job writes a child pipeline with the matrix."""

from collections.abc import Sequence
from dataclasses import replace

from hipship.ci.jobs import Job, Jobs
from hipship.ci.pipeline import ARTIFACTS, CACHED_DIRECTORIES, EARLIER, REPORT, RESULTS, Scripts

DEFAULT_FILE = ".gitlab-ci.yml"
Table = dict[str, object]

_CHILD = "hipship-ci/matrix.yml"
# GitLab caches only what lies in the project's folder.
_CACHE = "hipship-ci/cache"
_VARIABLES = {
    "HIPSHIP_VENV": "/tmp/hipship-$CI_JOB_ID",
    "GIT_SUBMODULE_STRATEGY": "recursive",
    # A project's version may come from its tags.
    "GIT_DEPTH": "0",
}
_KEPT_FOR = "2 weeks"

_IS_MERGE_REQUEST = '$CI_PIPELINE_SOURCE == "merge_request_event"'
_IS_FORK = (
    f"{_IS_MERGE_REQUEST} && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID"
)
# In this project any runner may take a job, even one with no tags, and the fork's recipe would
# write the child pipeline. So nothing of the fork's runs here, and that is no pass.
_REFUSAL = {
    "rules": [{"if": f"{_IS_FORK} && $CI_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID"}],
    "needs": [],
    "inherit": {"default": False},
    "variables": {"GIT_STRATEGY": "none"},
    "script": [
        "echo 'Nothing was built or tested: a fork gets none of the runners of this project.'",
        "echo 'Run the pipeline in the fork, or set ci.trust-forks.'",
        "exit 1",
    ],
}


def pipeline(scripts: Scripts, file: str) -> Table:
    def rule(condition: str, tier: str, **variables: str) -> Table:
        return {"if": condition, "variables": {"HIPSHIP_TIER": tier, **variables}}

    branch = scripts.config.branch.replace('"', '\\"')
    rules = [
        rule(_IS_MERGE_REQUEST, "pull-request"),
        rule('$CI_PIPELINE_SOURCE == "schedule"', "nightly"),
        rule(f'$CI_COMMIT_BRANCH == "{branch}" || $CI_PIPELINE_SOURCE == "web"', "merge"),
    ]
    if scripts.config.trust_forks:
        return _plan_and_trigger("hipship", scripts, file, rules)
    in_fork = f"{_IS_FORK} && $CI_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID"
    fork_rule = rule(in_fork, "pull-request", HIPSHIP_FORK="true")
    return {
        **_plan_and_trigger("hipship", scripts, file, [{"if": _IS_FORK, "when": "never"}, *rules]),
        **_plan_and_trigger("hipship-fork", _untagged(scripts), file, [fork_rule]),
        "hipship-not-run-for-a-fork": _REFUSAL,
    }


def _untagged(scripts: Scripts) -> Scripts:
    """Return the scripts for a fork's own project, whose jobs ask for none of our runners."""
    return replace(scripts, config=scripts.config.model_copy(update={"gitlab_tags": []}))


def _plan_and_trigger(name: str, scripts: Scripts, file: str, rules: list[Table]) -> Table:
    script = [scripts.install, scripts.check("gitlab", file), scripts.plan(f"--gitlab {_CHILD}")]
    plan = f"{name}-plan"
    return {
        plan: _job(scripts, script)
        | {"rules": rules, "needs": [], "artifacts": {"paths": [_CHILD]}},
        name: {
            "rules": rules,
            "needs": [plan],
            "trigger": {"include": [{"artifact": _CHILD, "job": plan}], "strategy": "depend"},
        },
    }


def child_pipeline(scripts: Scripts, jobs: Jobs, tier: str, is_fork: bool = False) -> Table:
    variables = {"HIPSHIP_TIER": tier}
    if is_fork:
        scripts = _untagged(scripts)
        variables["HIPSHIP_FORK"] = "true"
    return {
        # Without a rule, a child of a merge request's pipeline has no jobs.
        "workflow": {"rules": [{"when": "always"}]},
        "variables": variables,
        "stages": ["build", "test", "summary"],
        **{f"build {job.name}": _build(scripts, job) for job in jobs.builds},
        **{f"test {job.name}": _test(scripts, job) for job in jobs.tests},
        **{
            f"check {name}": _job(scripts, [check.command]) | {"stage": "test", "needs": []}
            for name, check in scripts.config.checks.items()
            if not check.tiers or tier in check.tiers
        },
        "summary": _summary(scripts),
    }


def _job(scripts: Scripts, script: Sequence[str], job: Job | None = None) -> Table:
    config, variables = scripts.config, dict(_VARIABLES)
    table: Table = {"image": (job and job.image) or config.gitlab_image, "variables": variables}
    if tags := (job and job.labels) or config.gitlab_tags:
        table["tags"] = list(tags)
    if job:
        variables["HIPSHIP_FLAGS"] = " ".join(job.flags)
        variables["HIPSHIP_SANDBOX"] = str(job.is_sandboxed).lower()
    if job and job.is_sandboxed:
        # A container keeps nothing from job to job, whoever owns the runner.
        variables["HIPSHIP_CACHE"] = f"$CI_PROJECT_DIR/{_CACHE}"
        directories = [f"{_CACHE}/{name}" for name in (*CACHED_DIRECTORIES, "ccache")]
        table["cache"] = {"key": job.cache_key, "paths": directories, "when": "always"}
    return table | {"script": list(script)}


def _artifacts(*paths: str) -> Table:
    return {"when": "always", "expire_in": _KEPT_FOR, "paths": list(paths)}


def _build(scripts: Scripts, job: Job) -> Table:
    table = _job(scripts, [scripts.install_for_job, scripts.build], job)
    return table | {"stage": "build", "artifacts": _artifacts(ARTIFACTS, RESULTS)}


def _test(scripts: Scripts, job: Job) -> Table:
    table = _job(scripts, [scripts.install_for_job, scripts.test], job)
    needs = [f"build {job.directory}"]
    return table | {"stage": "test", "needs": needs, "artifacts": _artifacts(RESULTS)}


def _summary(scripts: Scripts) -> Table:
    return _job(scripts, [scripts.install, scripts.report(f"{REPORT}/summary.md")]) | {
        "stage": "summary",
        "when": "always",
        "cache": {
            "key": "hipship-results-$CI_COMMIT_REF_SLUG",
            "paths": [EARLIER],
            "when": "always",
        },
        "after_script": [scripts.keep_results],
        "artifacts": _artifacts(REPORT) | {"reports": {"junit": f"{REPORT}/junit.xml"}},
    }
