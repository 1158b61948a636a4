"""What a run takes from its surroundings, and what it leaves in its results."""

import shutil
from pathlib import Path

from support.gpus import on_machine_with
from support.manifests import write_records
from support.prebuilt import outcomes
from support.wheels import make_wheel


def test_no_secret_reaches_a_log_a_journal_or_a_report(prebuilt):
    secrets = {
        "CI_JOB_TOKEN": "hunter2-of-the-job",
        "SIGNING_KEY": "hunter2-first-line\nhunter2-second-line",
        "PIP_EXTRA_INDEX_URL": "https://ci:hunter2@index.invalid/simple",
    }
    prebuilt.write(more='describe = "echo $CI_JOB_TOKEN"')
    command = "env; echo error: https://me:hunter2@host.invalid $CI_JOB_TOKEN; false"
    env = secrets | {"TOKENIZERS_PARALLELISM": "no-secret"}
    result = prebuilt.run("--on=local", "--command", command, env=env, expect=1)
    report = prebuilt.hipship("report", "--html=dist/a", "--junit=dist/b", "--json", expect=1)
    files = [
        file.read_text() for file in (prebuilt.directory / "dist").rglob("*") if file.is_file()
    ]
    everything = "".join([result.stdout, result.stderr, report.stdout, *files])
    assert "hunter2" not in everything
    assert "CI_JOB_TOKEN=***\n" in everything
    assert "TOKENIZERS_PARALLELISM=no-secret\n" in everything


def test_a_slurm_job_gets_the_gpu_that_slurm_names_in_every_variable(prebuilt, tmp_path):
    prebuilt.write('test "$ROCR_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES" = 1/')
    machine = on_machine_with(tmp_path / "machine", ["gfx90a", "gfx90a"])
    job = ["env", "SLURM_JOB_ID=7", "ROCR_VISIBLE_DEVICES=1", "CUDA_VISIBLE_DEVICES=1"]
    cells = prebuilt.cells("--on=local", prefix=[*machine, *job])
    assert outcomes(cells) == {"gfx90a": ("passed", "hardware")}


def test_the_artifacts_that_a_build_set_aside_are_not_tested_or_audited(prebuilt, tmp_path):
    earlier = tmp_path / "output/.previous/rocm5.7-deb-0123"
    earlier.mkdir(parents=True)
    shutil.copy(prebuilt.artifacts, earlier / "stand-in_0_amd64.deb")
    shutil.copy(prebuilt.artifacts, tmp_path / "output")
    prebuilt.artifacts = tmp_path / "output"
    prebuilt.write()
    assert outcomes(prebuilt.cells("--on=local")) == {"gfx90a": ("passed", "host")}
    assert len(prebuilt.hipship("audit", prebuilt.artifacts, "--json").json["files"]) == 1


def test_descriptions_that_differ_are_labelled_by_format_in_a_variant_too(prebuilt, tmp_path):
    wheel = make_wheel(tmp_path / "artifacts", "zebra")
    deb = Path(shutil.copy(prebuilt.artifacts, wheel.parent))
    sdk = {"name": "5.7", "provider": "debian", "rocm": "5.7", "suites": [], "packages": []}
    write_records(wheel, "rocm5.7-wheel-bits_64", format="wheel", sdk=sdk)
    write_records(deb, "rocm5.7-deb-bits_64", format="deb", sdk=sdk)
    prebuilt.artifacts = wheel.parent
    prebuilt.write(more="""describe = 'test -d "${PYTHONPATH%%:*}/zebra" && echo yes || echo no'""")
    cell = prebuilt.cells("--on=local", "--arch=gfx90a")["gfx90a"]
    assert (cell["id"], cell["describe"]) == ("rocm5.7-gfx90a-bits_64", "deb: no | wheel: yes")
