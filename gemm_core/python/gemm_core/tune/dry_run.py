"""`--dry-run`: a shape's Triton space, and what the compiler makes of its likeliest configs."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from gemm_core.shapes import Shape
from gemm_core.tune.compilers import Compilers
from gemm_core.tune.configs import Config, config_from_yaml
from gemm_core.tune.entries import shape_json
from gemm_core.tune.forecast import model_microseconds
from gemm_core.tune.options import Options
from gemm_core.tune.space import config_in
from gemm_core.tune.specialization import why_unsupported
from gemm_core.tune.targets import Target
from gemm_core.tune.triton_search import searched_space

_HEADINGS = ("M", "N", "K", "group", "split", "warps", "stages", "waves", "instr", "kpack")
_FACTS = ("registers", "shared_bytes", "occupancy", "spilled_bytes")


def _dry_run_report(
    shape: Shape, target: Target, options: Options, compilers: Compilers, count: int
) -> dict[str, Any]:
    """Return a shape's Triton search space, and the compiler's report on its best configs."""
    shape = shape.for_arch(target.arch)
    report: dict[str, Any] = {"shape": shape_json(shape), "arch": target.arch}
    if reason := why_unsupported(shape):
        return report | {"reason": reason}
    space = searched_space(shape, target, options)
    shown: dict[Config, Config] = {}
    if stated := config_from_yaml(shape.config):
        shown[stated.compiled_part] = stated
    # The model cannot rank the other parameters, so every tile is shown before any repeats.
    ranked = model_microseconds(shape, target, space.configs).argsort(kind="stable")
    configs = [config_in(space.configs, row) for row in ranked]
    tiles = {(*config[:3], config.num_warps): config for config in reversed(configs)}
    best_of_tiles = [config for config in configs if tiles[*config[:3], config.num_warps] is config]
    for config in (*best_of_tiles, *configs):
        if len(shown) < count:
            shown.setdefault(config.compiled_part, config)
    futures = {config: compilers.compile(shape, config, target) for config in shown.values()}
    kernels = []
    for config, future in futures.items():
        facts = asdict(future.result())
        del facts["code"]
        kernels.append({"config": config._asdict(), **facts})
    return report | {
        "reason": None,
        "configs": space.size,
        "pruned": space.pruned,
        "left": len(configs),
        "kernels_left": len({config.compiled_part for config in configs}),
        "kernels": kernels,
    }


def _dry_run_lines(shape: Shape, report: dict[str, Any]) -> Iterator[str]:
    if report["reason"]:
        yield f"{shape}: {report['reason']}"
        return
    yield f"{shape} on {report['arch']}: {report['configs']:,} Triton configs"
    for rule, count in report["pruned"].items():
        yield f"{-count:>11,}  {rule}"
    yield f"{report['left']:>11,}  left, in {report['kernels_left']:,} kernels; the likeliest:"
    yield (
        "".join(f"{name:>7}" for name in _HEADINGS) + "  registers     shared  occupancy     spills"
    )
    for kernel in report["kernels"]:
        parameters = "".join(f"{value:>7}" for value in kernel["config"].values())
        facts = "".join(f"{kernel[name]:>11}" for name in _FACTS) if kernel["threads"] else ""
        yield f"{parameters}{facts}  {kernel['detail']}".rstrip()
