"""`nox` lints, type-checks and tests each backend. `nox -s benchmark` runs the peers too."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"

TORCH = "torch==2.13.0"
CPP = {".cpp", ".cu", ".cuh", ".h", ".hpp"}
PEERS = ["numpy", "seal-python==4.4.0", "openfhe==1.6.1.0.22.4"]
ON_ANY_BACKEND = ["tests/core", "tests/circuits", "tests/serialization"]


@dataclass(frozen=True)
class Suite:
    plugins: list[str]
    folders: list[str]
    tools: list[str]


SUITES = {
    "reference": Suite(
        ["plugins/reference"],
        [*ON_ANY_BACKEND, "tests/reference"],
        [],
    ),
    "cpu": Suite(
        ["plugins/reference", "plugin_cpu"],
        [
            *ON_ANY_BACKEND,
            "tests/plugin_cpu",
            "tests/compile",
            "tests/execution",
            "tests/distributed",
            "tests/compat",
            "tests/examples",
        ],
        ["scikit-learn"],
    ),
    "cuda": Suite(
        ["plugins/reference", "plugin_cpu", "plugin_cuda", "plugin_cudagraph"],
        ["tests/plugin_cuda", "tests/plugin_cudagraph"],
        ["cmake", "pybind11"],
    ),
}

_wheels: dict[str, str] = {}


def install_built(session: nox.Session, packages: list[str]) -> None:
    """Install core and `packages`, each as a wheel that was built from its sdist in this run."""
    session.install("--no-compile", "build", TORCH)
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
    native = [str(path) for folder in folders for path in folder.rglob("*") if path.suffix in CPP]
    session.run("clang-format", "--dry-run", "--Werror", *native)
    sources = [*Path().glob("*/src"), *Path().glob("plugins/*/src")]
    session.run("lint-imports", env={"PYTHONPATH": os.pathsep.join(map(str, sources))})


@nox.session
def types(session: nox.Session) -> None:
    dependencies = nox.project.load_toml("core/pyproject.toml")["project"]["dependencies"]
    session.install("--no-compile", "mypy==2.5.0", "nox", "types-tqdm", TORCH, *dependencies)
    session.run("mypy")


@nox.session
@nox.parametrize("backend", list(SUITES), ids=list(SUITES))
def tests(session: nox.Session, backend: str) -> None:
    """The cuda session runs under emulation, and on the GPU too if there is one."""
    if backend == "cuda" and not shutil.which("nvcc"):
        (session.error if os.environ.get("CI") else session.skip)("building plugin_cuda needs nvcc")
    suite = SUITES[backend]
    # Tests start many interpreters, and without bytecode each would compile torch again.
    bytecode = str(session.cache_dir.resolve() / "bytecode")
    session.env.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode)
    install_built(session, suite.plugins)
    session.install("--no-compile", "pytest", "hypothesis", "safetensors", *suite.tools)
    host = "cpu" if backend == "cuda" else backend
    session.run("pytest", f"--backend={host}", *(session.posargs or suite.folders))
    if backend == "cuda" and not session.posargs:
        run_sanitized_shim(session)


def run_sanitized_shim(session: nox.Session) -> None:
    libraries = (
        str(session.run("g++", f"-print-file-name={name}", external=True, silent=True)).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    env = {"RINGLOOM_SHIM_SANITIZE": "1"}
    session.run("python", "tests/support/shim.py", env=env)
    env |= {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    # Addresses do not depend on residues, so one pattern of them is enough.
    chosen = "not (gpu or build or largest or middle or edges or order_of_threads or example)"
    session.run("pytest", "-q", "--capture=sys", "-k", chosen, *SUITES["cuda"].folders, env=env)


def install_peers(session: nox.Session) -> str:
    """Return a Python that has SEAL and OpenFHE."""
    peers = session.cache_dir / "peers"
    python = str(peers / "bin" / "python")
    # OpenFHE's wheel imports only on Python 3.10. pyenv reads the variable; others ignore it.
    make = ["python3.10", "-m", "venv", str(peers)]
    session.run(*make, external=True, env={"PYENV_VERSION": "3.10"})
    session.run(python, "-m", "pip", "install", *PEERS, external=True, silent=True)
    return python


@nox.session
def openfhe(session: nox.Session) -> None:
    """Run seeded programs through the real OpenFHE and through ours. The argument is a count."""
    install_built(session, ["plugin_cpu"])
    session.install("--no-compile", "pytest", "hypothesis")
    record, (count,) = str(Path(session.create_tmp(), "openfhe.json")), session.posargs or ["240"]
    recorder = "tests/support/openfhe_programs.py"
    session.run(install_peers(session), recorder, "openfhe", count, record, external=True)
    env = {"RINGLOOM_OPENFHE_RECORD": record}
    session.run("pytest", "-q", "tests/compat/test_against_openfhe.py", env=env)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Arguments after `--` go to tests/benchmarks/compare.py."""
    install_built(session, ["plugin_cpu"])
    session.install("--no-compile", "scikit-learn")
    session.run("python", "tests/benchmarks/file_bench.py")
    session.run("python", "tests/benchmarks/compile_bench.py")
    session.run("python", "tests/benchmarks/scale_bench.py")
    python = install_peers(session)
    session.run("python", "tests/benchmarks/compat_bench.py", "--peer-python", python)
    session.run("python", "tests/benchmarks/compare.py", "--peer-python", python, *session.posargs)
    session.run("python", "tests/benchmarks/bootstrap_bench.py", "--peer-python", python)
