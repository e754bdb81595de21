"""`nox` lints, type-checks and tests each backend. `nox -s benchmark` runs the peers too."""

import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"

TORCH = "torch==2.13.0"
EXAMPLES = ["scikit-learn", "tqdm"]
PEERS = ["numpy", "seal-python==4.4.0", "openfhe==1.6.1.0.22.4"]

# For each backend: the packages to install beside core, and the tests to run.
BACKENDS = {
    "reference": (["plugins/reference"], ["tests/core", "tests/reference"]),
    "cpu": (
        ["plugins/reference", "plugin_cpu"],
        ["tests/core", "tests/plugin_cpu", "tests/examples"],
    ),
}
SOURCES = ["core/src", "plugins/reference/src", "plugin_cpu/src"]

_wheels: dict[str, str] = {}


def install_built(session: nox.Session, packages: list[str]) -> None:
    """Install core and `packages`, each as a wheel that was built from its sdist in this run."""
    session.install("build", TORCH)
    for package in ["core", *packages]:
        if package not in _wheels:
            folder = session.cache_dir / "dist" / package
            shutil.rmtree(folder, ignore_errors=True)
            session.run("python", "-m", "build", "--outdir", str(folder), package, silent=True)
            _wheels[package] = str(next(folder.glob("*.whl")))
    wheels = [_wheels[package] for package in ["core", *packages]]
    session.install("--force-reinstall", "--no-deps", *wheels)
    session.install(*wheels)


@nox.session
def lint(session: nox.Session) -> None:
    session.install("ruff==0.17.8", "clang-format==23.1.5", "import-linter==2.18")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    folders = [*Path().glob("plugin_*/native"), Path("tests")]
    native = [str(path) for folder in folders for path in folder.rglob("*.[ch]pp")]
    session.run("clang-format", "--dry-run", "--Werror", *native)
    session.run("lint-imports", env={"PYTHONPATH": ":".join(SOURCES)})


@nox.session
def types(session: nox.Session) -> None:
    dependencies = nox.project.load_toml("core/pyproject.toml")["project"]["dependencies"]
    session.install("mypy==2.5.0", "nox", "types-tqdm", TORCH, *dependencies)
    session.run("mypy")


@nox.session
@nox.parametrize("backend", list(BACKENDS), ids=list(BACKENDS))
def tests(session: nox.Session, backend: str) -> None:
    packages, folders = BACKENDS[backend]
    install_built(session, packages)
    session.install("pytest", "hypothesis", *(EXAMPLES if "tests/examples" in folders else []))
    session.run("pytest", f"--backend={backend}", *(session.posargs or folders))


@nox.session
def benchmark(session: nox.Session) -> None:
    """Arguments after `--` go to tests/benchmarks/compare.py."""
    install_built(session, ["plugin_cpu"])
    peers = session.cache_dir / "peers"
    python = str(peers / "bin" / "python")
    # OpenFHE's wheel imports only on Python 3.10. pyenv reads the variable; others ignore it.
    make = ["python3.10", "-m", "venv", str(peers)]
    session.run(*make, external=True, env={"PYENV_VERSION": "3.10"})
    session.run(python, "-m", "pip", "install", *PEERS, external=True, silent=True)
    session.run("python", "tests/benchmarks/compare.py", "--peer-python", python, *session.posargs)
