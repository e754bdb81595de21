"""`nox` runs what CI runs, and `nox -t thorough` the checks that take too long for it.

`nox -l` describes each session. A session that lacks a program skips, with one line that says how
to get it. With CI set it fails. tests/support/needs.py does the same for single tests.
"""

import atexit
import os
import shutil
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import nox

nox.options.sessions = ["lint", "types", "tests", "neon", "install", "manylinux", "docs"]
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

TORCH = "torch==2.13.0"
TRANSFORMERS = "transformers==5.27.1"
RUFF = "ruff==0.17.8"
CPP = {".cpp", ".cu", ".cuh", ".h", ".hpp"}
PEERS = ["numpy", "seal-python==4.4.0", "openfhe==1.6.1.0.22.4"]
ON_ANY_BACKEND = ["tests/core", "tests/circuits", "tests/serialization", "tests/multiparty"]
GRAPH_PROMISE = "tests/promises/test_graph_example.py"  # which needs the CUDA plugins
CUDA_BUILD_TESTS = "tests/plugin_cuda/test_build.py"  # which need the real module, and no emulator
EMULATOR = "tests/support/emulator"
NEEDS_CPU_TORCH = {
    "a CPU build of torch, to emulate GPUs": "point PIP_EXTRA_INDEX_URL at torch's CPU builds"
}
CONFORMANCE = ["plugins/reference", "plugins/conformance"]
VERSIONS = [("3.11", TORCH), ("3.11", "torch==2.14.1"), ("3.12", "torch==2.10.0")]
CORE = nox.project.load_toml(Path(__file__).with_name("core") / "pyproject.toml")["project"]
EXTRAS = [package for extra in CORE["optional-dependencies"].values() for package in extra]
PYTHONS = nox.project.python_versions({"project": CORE})
SITE_TOOLS = [
    "mkdocs==1.6.1",
    "mkdocs-material==9.8.3",
    "mkdocstrings==1.0.8",
    "mkdocstrings-python==2.0.12",
]
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
REMEDIES = {
    "aarch64-linux-gnu-g++": "apt install g++-aarch64-linux-gnu",
    "clang++": "apt install clang",
    "cmake": "apt install cmake",
    "g++": "apt install g++",
    "make": "apt install make",
    "nvcc": "install the CUDA toolkit, version 12 or later",
    "qemu-aarch64": "apt install qemu-user",
}


@dataclass(frozen=True)
class Suite:
    plugins: list[str]
    folders: list[str]
    tools: list[str]


SUITES = {
    "reference": Suite(
        CONFORMANCE,
        [*ON_ANY_BACKEND, "tests/reference", "tests/conformance"],
        [],
    ),
    "cpu": Suite(
        [*CONFORMANCE, "plugin_cpu"],
        [
            "tests/plugin_cpu",
            *ON_ANY_BACKEND,
            "tests/operators",
            "tests/compile",
            "tests/memory_budgets",
            "tests/distributed",
            "tests/serving",
            "tests/compat",
            "tests/examples",
            "tests/promises",
            f"--ignore={GRAPH_PROMISE}",
        ],
        ["scikit-learn", TRANSFORMERS, *EXTRAS],
    ),
    "cuda": Suite(
        [*CONFORMANCE, "plugin_cpu", "plugin_cuda", "plugin_cudagraph"],
        ["tests/plugin_cuda", "tests/plugin_cudagraph", GRAPH_PROMISE],
        ["cmake", "pybind11", RUFF],
    ),
}

_wheels: dict[tuple[str, str], str] = {}


def missing(session: nox.Session, remedies: dict[str, str]) -> NoReturn:
    """End the session, because this machine lacks each key of `remedies`."""
    message = "needs " + "; ".join(f"{what}: {remedy}" for what, remedy in remedies.items())
    if os.environ.get("CI"):
        session.error(message)
    session.skip(message)


def need_programs(session: nox.Session, *names: str) -> None:
    remedies = {name: REMEDIES[name] for name in names if not shutil.which(name)}
    if remedies:
        missing(session, remedies)


def ask(session: nox.Session, *command: str) -> str:
    return str(session.run(*command, external=True, silent=True)).strip()


def python_tag(session: nox.Session) -> str:
    return ask(session, "python", "-c", "import sys; print(sys.implementation.cache_tag)")


def cache_bytecode(session: nox.Session) -> None:
    """Tests start many interpreters, and without bytecode each would compile torch again."""
    bytecode = str(session.cache_dir.resolve() / "bytecode")
    session.env.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode)


def torch_folder(session: nox.Session, torch: str = TORCH) -> Path:
    return session.cache_dir.resolve() / python_tag(session) / torch.replace("==", "-")


def install_torch(session: nox.Session, torch: str = TORCH) -> None:
    """Put one copy of `torch` on every session's path, as unpacking it takes long."""
    folder = torch_folder(session, torch)
    if not folder.exists():
        partial = folder.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        session.install("--no-compile", "--target", str(partial), torch)
        partial.rename(folder)
    site = ask(session, "python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    Path(site, "shared_torch.pth").write_text(f"{folder}\n")


def build(session: nox.Session, package: str, folder: Path, *settings: str) -> str:
    """Build the sdist of `package`, and return the wheel that is built from that."""
    shutil.rmtree(folder, ignore_errors=True)
    session.run("python", "-m", "build", "--outdir", str(folder), *settings, package, silent=True)
    return str(next(folder.resolve().glob("*.whl")))


def wheels_of(session: nox.Session, packages: list[str]) -> list[str]:
    """Return the wheels of `packages`. One run of nox builds each once for a Python version."""
    session.install("--no-compile", "build")
    tag = python_tag(session)
    for package in packages:
        if (tag, package) not in _wheels:
            _wheels[tag, package] = build(session, package, session.cache_dir / tag / package)
    return [_wheels[tag, package] for package in packages]


def install_built(session: nox.Session, packages: list[str], torch: str = TORCH) -> None:
    """Install core and `packages`, each as a wheel that was built from its sdist in this run."""
    cache_bytecode(session)
    install_torch(session, torch)
    wheels = wheels_of(session, ["core", *packages])
    session.install("--no-compile", "--force-reinstall", "--no-deps", *wheels)
    session.install("--no-compile", torch, *wheels)


def install_cpu_variant(session: nox.Session, marker: bytes, **cmake: str) -> None:
    """Install the CPU plugin as these variables build it. Its module must then hold `marker`."""
    settings = [f"-Ccmake.define.{name}={value}" for name, value in cmake.items()]
    start = time.monotonic()
    wheel = build(session, "plugin_cpu", Path(session.create_tmp(), "dist"), *settings)
    session.log(f"built in {time.monotonic() - start:.0f} s on {os.cpu_count()} cores")
    with zipfile.ZipFile(wheel) as archive:
        (module,) = (name for name in archive.namelist() if name.endswith(".so"))
        if marker not in archive.read(module):
            session.error(f"{module} lacks {marker!r}, so the build ignored {cmake}")
    session.install("--force-reinstall", "--no-deps", wheel)


def run_pytest(session: nox.Session, *arguments: str, **env: str) -> None:
    """Run on two workers. Each keeps torch's threads, which must then sleep rather than spin."""
    session.install("--no-compile", "pytest", "pytest-xdist", "hypothesis")
    workers = ["--numprocesses=2", "--dist=worksteal"]
    session.run("pytest", *workers, *arguments, env=env | {"OMP_WAIT_POLICY": "PASSIVE"})


def sanitizer_runtime(session: nox.Session) -> dict[str, str]:
    """Return the environment in which Python can load a sanitized module."""
    need_programs(session, "g++")
    names = ("libasan.so", "libubsan.so", "libstdc++.so")
    paths = [ask(session, "g++", f"-print-file-name={name}") for name in names]
    if not all(map(os.path.isabs, paths)):  # g++ repeats a name that it cannot find
        missing(session, {"the sanitizers of g++": "install the packages libasan and libubsan"})
    address_sanitizer, _, standard_library = paths
    return {
        "LD_PRELOAD": f"{address_sanitizer} {standard_library}",
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of Python and C++, and the direction of imports."""
    session.install(RUFF, "clang-format==23.1.5", "import-linter==2.18")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    folders = [*Path().glob("plugin_*/native"), Path("tests")]
    native = [str(path) for folder in folders for path in folder.rglob("*") if path.suffix in CPP]
    session.run("clang-format", "--dry-run", "--Werror", *native)
    sources = [*Path().glob("*/src"), *Path().glob("plugins/*/src")]
    session.run("lint-imports", env={"PYTHONPATH": os.pathsep.join(map(str, sources))})


@nox.session
def types(session: nox.Session) -> None:
    """Check the type annotations."""
    install_torch(session)
    tools = ["hatchling", "mypy==2.5.0", "nox", "pytest", "types-tqdm", *SITE_TOOLS]
    session.install("--no-compile", *tools, TORCH, *CORE["dependencies"], *EXTRAS)
    session.run("mypy")


@nox.session
@nox.parametrize("backend", list(SUITES), ids=list(SUITES))
def tests(session: nox.Session, backend: str) -> None:
    """The cuda session emulates GPUs or, with a CUDA build of torch, uses the real ones."""
    if backend == "cuda":
        need_programs(session, "nvcc", "g++")
    suite = SUITES[backend]
    install_built(session, suite.plugins)
    if suite.tools:
        session.install("--no-compile", *suite.tools)
    if backend == "cuda":
        session.run("python", "tools/generate.py", "--check")  # which needs both native modules
        run_cuda_tests(session, suite.folders)
    else:
        run_pytest(session, f"--backend={backend}", *(session.posargs or suite.folders))


def run_cuda_tests(session: nox.Session, folders: list[str]) -> None:
    if not has_cpu_build_of_torch(session):
        run_pytest(session, *(session.posargs or folders))
        missing(session, NEEDS_CPU_TORCH)
    if session.posargs:
        return run_emulated(session, 2, *session.posargs)
    run_pytest(session, CUDA_BUILD_TESTS)
    emulated = [*folders, f"--ignore={CUDA_BUILD_TESTS}"]
    run_emulated(session, 2, "-m", "not full_size", *emulated)
    run_emulated(session, 1, "-m", "gpu and not (full_size or two_gpus)", *emulated)
    kernels = [f"tests/plugin_cuda/test_{name}.py" for name in ("conformance", "launches")]
    chosen = ["-k", "not order_of_threads", *kernels, "tests/plugin_cuda/test_emulator.py"]
    run_emulated(session, 1, "--capture=sys", *chosen, sanitize=True)


def has_cpu_build_of_torch(session: nox.Session) -> bool:
    return ask(session, "python", "-c", "import torch; print(torch.version.cuda)").endswith("None")


def run_emulated(session: nox.Session, gpus: int, *arguments: str, sanitize: bool = False) -> None:
    """Run pytest with this many emulated GPUs, which each Python process then starts with."""
    env = {"RINGLOOM_SHIM_SANITIZE": "1"} if sanitize else {}
    runtime = sanitizer_runtime(session) if sanitize else {}
    session.run("python", f"{EMULATOR}/shim.py", env=env)  # or both workers would build it
    env |= {
        "RINGLOOM_EMULATED_GPUS": str(gpus),
        "PYTHONPATH": f"{Path(EMULATOR).resolve()}/startup",
    }
    run_pytest(session, *arguments, **env, **runtime)


@nox.session
def gpu_model(session: nox.Session) -> None:
    """Count the CUDA engine's launches and bytes, with no GPU. Arguments go to gpu_model.py."""
    need_programs(session, "g++")
    install_built(session, [])
    if not has_cpu_build_of_torch(session):
        missing(session, NEEDS_CPU_TORCH)
    session.install("--no-compile", "pybind11")
    command = "python", "tests/benchmarks/gpu_model.py", *session.posargs
    counts = session.run(*command, env={"PYTHONPATH": "plugin_cuda/src"}, silent=True, stderr=None)
    atexit.register(print, counts, end="")  # so that it follows nox's own last line


@nox.session(venv_backend="none")
def neon(session: nox.Session) -> None:
    """Cross-compile the CPU engine, and compare NEON with the portable kernels under qemu."""
    need_programs(session, "aarch64-linux-gnu-g++", "qemu-aarch64", "cmake", "make")
    harness, folder = "tests/plugin_cpu/neon", str(session.cache_dir / "neon")
    session.run("cmake", "-S", harness, "-B", folder, silent=True)
    session.run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    session.run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", f"{folder}/compare")


@nox.session
def install(session: nox.Session) -> None:
    """Check the packages, install by each route, and run the main job. Arguments go to pytest."""
    install_built(session, CONFORMANCE)  # which tests/conftest.py imports
    session.install("--no-compile", "hatchling", "twine")
    projects = [*Path().glob("plugins/*/pyproject.toml"), *Path().glob("plugin_*/pyproject.toml")]
    packages = ["core", *sorted(str(project.parent) for project in projects)]
    if not shutil.which("nvcc"):
        packages.remove("plugin_cuda")  # The test of the cuda extra reports this.
    built = wheels_of(session, packages)
    meta_package = build(session, ".", Path(session.create_tmp(), "dist"))
    files = [file for wheel in [*built, meta_package] for file in Path(wheel).parent.iterdir()]
    session.run("twine", "check", "--strict", *files)
    run_pytest(
        session,
        "tests/install/routes.py",
        *session.posargs,
        RINGLOOM_TORCH_FOLDER=str(torch_folder(session)),
        RINGLOOM_WHEELS=os.pathsep.join(built),
    )


@nox.session
def manylinux(session: nox.Session) -> None:
    """Put core's wheel and a manylinux wheel of the CPU plugin in dist/, and test the two."""
    if sys.platform != "linux":
        session.skip("manylinux wheels are built on Linux")
    install_built(session, CONFORMANCE)  # tests/conftest.py imports these.
    session.install("--no-compile", "auditwheel", "patchelf")
    core, plugin = wheels_of(session, ["core", "plugin_cpu"])
    # auditwheel tags the wheel with the oldest manylinux policy that it meets, or else fails.
    folder = Path(session.create_tmp(), "repaired")
    shutil.rmtree(folder, ignore_errors=True)
    session.run("auditwheel", "repair", "--wheel-dir", folder, plugin)
    (repaired,) = folder.iterdir()
    run_pytest(
        session,
        "tests/install/binary_wheels.py",
        RINGLOOM_TORCH_FOLDER=str(torch_folder(session)),
        RINGLOOM_WHEELS=os.pathsep.join([core, str(repaired.resolve())]),
    )
    Path("dist").mkdir(exist_ok=True)
    for wheel in (core, repaired):
        session.log(f"wrote {shutil.copy(wheel, 'dist')}")


@nox.session(venv_backend="none")
def wheels(session: nox.Session) -> None:
    """Run the session manylinux with each supported version of Python that this machine has."""
    at_hand = [version for version in PYTHONS if has_python(version)]
    if not at_hand:
        session.error(f"found none of {', '.join(f'python{version}' for version in PYTHONS)}")
    for version in at_hand:
        command = sys.executable, "-m", "nox", "-s", "manylinux", "--force-python", version
        session.run(*command, env={"PYENV_VERSION": version})
    session.log(f"dist/ has wheels for Python {', '.join(at_hand)}")


def has_python(version: str) -> bool:
    """pyenv puts a command on the path for each of its versions, which runs once it is selected."""
    command, env = f"python{version}", os.environ | {"PYENV_VERSION": version}
    if not shutil.which(command):
        return False
    return subprocess.run([command, "--version"], env=env, capture_output=True).returncode == 0


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual as a site in site/. Any warning fails. With `-- serve`, show it live."""
    session.install("--no-compile", *SITE_TOOLS, RUFF)  # ruff formats the signatures.
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict")


@nox.session
def stress(session: nox.Session) -> None:
    """Run the memory budgets' stress tests at their full length. Arguments go to pytest."""
    install_built(session, SUITES["cpu"].plugins)
    run_pytest(session, "tests/memory_budgets", *session.posargs, RINGLOOM_FULL_ORDEALS="1")


@nox.session(tags=["thorough"])
@nox.parametrize("python,torch", VERSIONS, ids=[f"{v}-{t.replace('==', '')}" for v, t in VERSIONS])
def versions(session: nox.Session, torch: str) -> None:
    """Run the CPU suite. The sessions of one Python share one wheel. Arguments go to pytest."""
    suite = SUITES["cpu"]
    install_built(session, suite.plugins, torch)
    session.install("--no-compile", *suite.tools)
    session.run("python", "-c", "import sys, torch; print(sys.version, torch.__version__)")
    run_pytest(session, *(session.posargs or suite.folders))


@nox.session(tags=["thorough"])
def sanitizers(session: nox.Session) -> None:
    """Test the CPU engine under AddressSanitizer and UBSan. Arguments go to pytest."""
    env = sanitizer_runtime(session)
    install_built(session, CONFORMANCE)
    install_cpu_variant(
        session,
        b"__asan_init",
        CMAKE_CXX_COMPILER="g++",
        CMAKE_BUILD_TYPE="Debug",
        CMAKE_CXX_FLAGS_DEBUG=f"-O1 -g1 -D_GLIBCXX_ASSERTIONS {SANITIZERS}",
        CMAKE_STRIP="true",  # the command that does nothing, so that a report has line numbers
    )
    folders = session.posargs or ["tests/plugin_cpu", "tests/core", "tests/circuits"]
    # A finding ends the process, and pytest's default capture would lose its report.
    # AddressSanitizer holds freed memory back, so the resident size cannot stay flat.
    run_pytest(session, "--capture=sys", "-k", "not memory_is_flat", *folders, **env)


@nox.session(tags=["thorough"])
@nox.parametrize("compiler", ["g++", "clang++"], ids=["gcc", "clang"])
def compilers(session: nox.Session, compiler: str) -> None:
    """Build the CPU plugin with no warning, print how long that took, and check its bits."""
    need_programs(session, compiler)
    install_built(session, CONFORMANCE)
    marker = b"Clang " if compiler == "clang++" else b"GCC "  # from the build manifest
    install_cpu_variant(session, marker, CMAKE_CXX_COMPILER=compiler, CMAKE_CXX_FLAGS="-Werror")
    session.run("ringloom-conformance", "cpu")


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
    """Record OpenFHE's names, and compare seeded programs with it. The argument is a count."""
    install_built(session, SUITES["cpu"].plugins)
    session.install("--no-compile", "pytest", "hypothesis")
    peer = install_peers(session)
    record, (count,) = str(Path(session.create_tmp(), "openfhe.json")), session.posargs or ["240"]
    for recorder in (
        ["support.openfhe_surface", "tests/compat/openfhe_surface.json"],
        ["support.openfhe_programs", "openfhe", count, record],
    ):
        session.run(peer, "-m", *recorder, external=True, env={"PYTHONPATH": "tests"})
    env = {"RINGLOOM_OPENFHE_RECORD": record}
    checks = [f"tests/compat/test_{name}.py" for name in ("surface", "against_openfhe")]
    session.run("pytest", "-q", *checks, env=env)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Arguments after `--` go to tests/benchmarks/compare.py."""
    install_built(session, ["plugin_cpu"])
    session.install("--no-compile", "matplotlib", "scikit-learn", *EXTRAS)
    peers = "--peer-python", install_peers(session)
    session.run("python", "tests/benchmarks/compare.py", *peers, *session.posargs)
    for name in ("bootstrap", "compat"):
        session.run("python", f"tests/benchmarks/{name}_bench.py", *peers)
    session.run("python", "tests/benchmarks/compat_bench.py", "--fast-rotations")
    for name in (
        "release",
        "bootstrap_variants",
        "scaling",
        "dispatch",
        "import",
        "compile",
        "placement",
        "file",
        "serving",
        "table",
    ):
        session.run("python", f"tests/benchmarks/{name}_bench.py")


@nox.session
def orion(session: nox.Session) -> None:
    """Compare two small networks with orion-fhe. Arguments go to orion_bench.py."""
    install_built(session, ["plugin_cpu"])
    session.install("--no-deps", "orion-fhe==1.0.2")  # whose torchvision would replace torch
    session.install("--no-compile", "scipy==1.14.1", "h5py", "matplotlib", "pyyaml")
    session.run("python", "tests/benchmarks/orion_bench.py", *session.posargs)


@nox.session
def networks(session: nox.Session) -> None:
    """Measure deep networks. Arguments: the data folder, then options of network_bench.py."""
    install_built(session, ["plugin_cpu"])
    session.install("--no-compile", "scikit-learn", TRANSFORMERS)
    session.run("python", "tests/benchmarks/network_bench.py", *session.posargs)
