"""The `image` provider: pulls an image, sets it up, and finds its ROCm."""

import fcntl
import shlex
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from hipship.base import progress
from hipship.base.cache import Cache, hold
from hipship.base.documents import write_document
from hipship.base.errors import NotOnMachineError, SdkUnavailableError
from hipship.base.files import digest_of
from hipship.base.network import require_network
from hipship.base.urls import redact
from hipship.recipe.lock import LOCK_NAME
from hipship.recipe.sdks import SdkSpec
from hipship.sdk.choice import choose_rocm, require_tools, variables_of
from hipship.sdk.container import Container
from hipship.sdk.engine import Engine, find_engine, repository_of
from hipship.sdk.image_files import survey
from hipship.sdk.image_sdk import RECORD_NAME, ImageRecord, ImageSdk
from hipship.sdk.interpreter import ask_python
from hipship.sdk.lock import ImageLock
from hipship.sdk.sandbox import Mount, Sandbox, proxy_variables

KIND = "images"
# For an image that states none.
_ENGINES_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find_image(
    cache: Cache, name: str, spec: SdkSpec, extras: list[str], locked: ImageLock | None
) -> ImageSdk | None:
    if not any(cache.root.glob(f"{KIND}/{name}-*")):
        return None
    engine = find_engine()
    base = _present(engine, spec, locked)
    if base is None:
        return None
    directory = cache.root / KIND / _directory_name(name, spec, extras, base)
    if not directory.exists():
        return None
    sdk = ImageSdk.open(cache, directory)
    if spec.setup and not engine.inspect(sdk.record.id):
        # The engine's store was pruned, or the cache comes from another machine.
        cache.discard(sdk.directory)
        return None
    # The same image may have been pushed or pulled since, and have a digest that it had not.
    return replace(sdk, record=sdk.record.model_copy(update={"base": base}))


def ensure_image(
    cache: Cache, name: str, spec: SdkSpec, extras: list[str], locked: ImageLock | None
) -> ImageSdk:
    sdk = find_image(cache, name, spec, extras, locked)
    if sdk is None:
        engine = find_engine()
        base = _present(engine, spec, locked) or _pull(engine, spec, locked)
        directory = cache.entry(
            KIND,
            _directory_name(name, spec, extras, base),
            lambda entry: _fill(entry, cache, name, spec, extras, base),
        )
        sdk = ImageSdk.open(cache, directory)
    # Never closed: it keeps `sdk remove` away for as long as this process lives.
    hold(sdk.directory, fcntl.LOCK_SH)
    return sdk


def update_image(spec: SdkSpec) -> None:
    if not spec.image.startswith("localhost/"):
        find_engine().pull(spec.image)


def remove_setup(sdk: ImageSdk) -> None:
    """The base image is the user's, and stays."""
    if sdk.record.spec.setup:
        # The engine may be gone, and its images with it.
        with suppress(NotOnMachineError):
            find_engine().run("rmi", _tag_of(sdk.directory.name))


def _present(engine: Engine, spec: SdkSpec, locked: ImageLock | None) -> ImageLock | None:
    if locked is None:
        return engine.inspect(spec.image)
    found = engine.inspect(locked.id) or engine.inspect(_by_digest(locked))
    return found and locked.model_copy(update={"id": found.id})


def _pull(engine: Engine, spec: SdkSpec, locked: ImageLock | None) -> ImageLock:
    if locked is None:
        return engine.pull(spec.image)
    if not locked.digest or locked.reference.startswith("localhost/"):
        raise SdkUnavailableError(
            f"{LOCK_NAME} pins {locked.reference} as {locked.id}, which {engine.name} lacks "
            "and no registry has",
            "Load that image, or take today's with `hipship sdk lock --update`.",
        )
    return locked.model_copy(update={"id": engine.pull(_by_digest(locked)).id})


def _by_digest(locked: ImageLock) -> str:
    return f"{repository_of(locked.reference)}@{locked.digest}" if locked.digest else locked.id


def _directory_name(name: str, spec: SdkSpec, extras: list[str], base: ImageLock) -> str:
    return f"{name}-{digest_of([name, base.id, spec.model_dump(), spec.setup and extras])[:16]}"


def _tag_of(directory_name: str) -> str:
    return f"localhost/hipship-sdk:{directory_name[-16:]}"


def _fill(
    entry: Path, cache: Cache, name: str, spec: SdkSpec, extras: list[str], base: ImageLock
) -> None:
    container = Container(find_engine(), base.id)
    container.require_start(spec.image)
    own_path = container.engine.path_in(base.id) or _ENGINES_PATH
    if spec.setup:
        tag = _tag_of(_directory_name(name, spec, extras, base))
        with progress.step(f"set up SDK {name}"):
            container = replace(container, env={"PATH": own_path})
            container = _set_up(container, spec, extras, tag, cache.new_log(f"sdk-{name}"))
    python = f"{PurePosixPath(spec.python).parent}:" if spec.python else ""
    container = replace(container, env={"PATH": python + own_path})
    with progress.step(f"read the image of SDK {name}"):
        interpreter = ask_python(Sandbox(container), name)
        found = survey(container, [spec.path] if spec.path else [])
        files = entry.resolve() / "files"
        found.write_to(files)
        installation, others = choose_rocm(name, spec, found.env, files, f"the image {spec.image}")
        require_tools(name, found.programs.__contains__, "Add it with the SDK's `setup`.")
    prefix = f"/{installation.prefix.relative_to(files)}"
    record = ImageRecord(
        name=name,
        spec=spec.model_copy(update={"setup": redact(spec.setup)}),
        extras=extras if spec.setup else [],
        base=base,
        id=container.image,
        prefix=prefix,
        env=variables_of(installation, found.env, is_alone=not others),
        programs=sorted(set(found.programs)),
        python=interpreter,
    )
    write_document(entry / RECORD_NAME, record)


def _set_up(base: Container, spec: SdkSpec, extras: list[str], tag: str, log: Path) -> Container:
    require_network(f"what `setup` adds to {spec.image}")
    env = {"HIPSHIP_PACKAGES": " ".join([*spec.packages, *extras])}
    # An image keeps the command and the variables that made it, and a proxy's URL or the script
    # can hold a password. So they are in a file, and the variables are blank.
    proxies = proxy_variables()
    exports = [f"export {name}={shlex.quote(value)}" for name, value in proxies.items()]
    env |= dict.fromkeys(proxies, "")
    base = replace(base, options=["--http-proxy=false"] if base.engine.is_podman else [])
    with base.throwaway() as view, tempfile.NamedTemporaryFile("w") as script:
        script.write("\n".join([*exports, spec.setup]))
        script.flush()
        mount = Mount(Path(script.name), "/tmp/hipship-setup")
        sandbox = Sandbox(view, (mount,), env, log=log, writable=True, network=True)
        sandbox.check("the SDK's setup", ["sh", "-e", mount.inside])
        assert view.layers
        base.engine.read("tag", view.layers[-1], tag)
    made = base.engine.inspect(tag)
    assert made
    return replace(base, image=made.id)
