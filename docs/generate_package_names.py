"""Print docs/reference/package-names.md, from the table of ROCm's packages."""

from collections.abc import Sequence

from hipship.rocm.packages import Component, components

INTRODUCTION = """\
# Package names

<!-- Generated from hipship/rocm/packages.toml by `make generated`. Don't edit it. -->

Debian, Fedora and AMD each have their own names for ROCm's packages. A recipe asks for a library
once, by its **neutral name**, and hipship installs the right packages in each SDK.

```toml
[build]
packages = ["hiprand", "rocprim", "git"]
```

| SDK | installs for `hiprand` |
|---|---|
| `7.2`, `debian-13` | `libhiprand-dev` |
| `amd-7.2` | `hiprand-dev`, `rocrand-dev` |
| `amd-10.0` | `amdrocm-rand-dev10.0` |

## How a name is read

| a name in `packages` | example | the SDK gets |
|---|---|---|
| a neutral name | `hipblas` | its provider's packages from [the table](#the-table) |
| a package of the SDK's provider | `libhipblas-dev` in `7.2` | that package |
| another provider's package from the table | `libhipblas-dev` in `amd-7.2` | as for `hipblas` |
| an `amdrocm` name without a release | `amdrocm-fft-dev` in `amd-10.0` | `amdrocm-fft-dev10.0` |
| any other name | `git`, `mpi-default-dev` | that package |

If a provider lacks a library in the SDK's release, hipship says so before it downloads a package.
Give such a library to the other SDKs with an [override](builds.md#overrides):

```toml
[[overrides]]
rocm = ">=7"
packages = ["rocwmma"]
```

## The table

- A dash means that hipship knows no such package. "From" gives the first ROCm release that has it.
- Ubuntu has Debian's names. The Fedora column is for the `BuildRequires` of spec files.
- AMD's RPMs have `-devel` where its debs have `-dev`.
- The release follows an `amdrocm` name, as in `amdrocm-blas-dev10.0`. Where AMD has packages for
  each GPU family, the family follows too, as in `amdrocm-blas-dev7.12-gfx94x`.
- AMD's names are from the index of its RPMs for 6.3 to 7.2, and from its packaging sources for
  later releases. A library may be missing from AMD's 6.0 to 6.2 although the table names it.

| neutral name | Debian | Fedora | AMD up to 7.2 | AMD from 7.11 | notes |
|---|---|---|---|---|---|"""


def cell(component: Component, column: str) -> str:
    if column == "debian" and component.debian_by_release:
        releases = component.debian_by_release.items()
        return ", ".join(f"{code(names)} for {release}" for release, names in releases)
    text = code(getattr(component, column)) or "-"
    if column in component.since:
        text += f" from {component.since[column]}"
    return text


def notes(component: Component) -> str:
    found = []
    if component.earlier:
        found.append(f"earlier releases get `{component.earlier}`")
    if component.amd_needs:
        found.append(f"AMD's SDKs also get {code(component.amd_needs)}")
    if component.amdrocm_needs:
        found.append(f"from 7.11 with {code(component.amdrocm_needs)}")
    return "; ".join(found)


def code(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    print(INTRODUCTION)
    for name, component in components().items():
        cells = [cell(component, column) for column in ("debian", "fedora", "classic", "amdrocm")]
        print(f"| `{name}` | {' | '.join(cells)} | {notes(component)} |")
