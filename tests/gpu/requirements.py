"""Names all that the given stages of run.sh lack on this machine, before any of them starts."""

import importlib
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

# core imports these only for its extras, which no stage uses.
EXTRAS = {"httpx", "pandas", "sklearn", "starlette", "uvicorn"}
MODULES = {
    # setuptools comes before pip, after whose import it cannot replace distutils.
    "build": ["setuptools", "pip", "pybind11", "scikit_build_core"],
    "parity": ["hypothesis", "pytest"],
    "graphs": ["hypothesis", "pytest"],
    "devices": ["hypothesis", "pytest"],
    "sanitizer": ["hypothesis", "pytest"],
}
PROGRAMS = {
    "build": [("nvcc",), ("cmake",), ("ninja", "make"), ("c++", "g++", "clang++")],
    "sanitizer": [("compute-sanitizer",)],
}


def failure_to_import(name):
    try:
        importlib.import_module(name)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name in EXTRAS):
            return f"{type(error).__name__}: {error}"
    return None


def problems_of_core():
    """Import core from its source, and use it, as some libraries load their parts late."""
    sys.path.insert(0, str(ROOT / "core/src"))
    if failure := failure_to_import("ringloom"):
        return [failure]
    import ringloom
    from ringloom.values.sampling import Sampler

    found = pkgutil.walk_packages(ringloom.__path__, "ringloom.", onerror=lambda name: None)
    names = [module.name for module in found if not module.name.endswith("__main__")]
    if failures := set(filter(None, map(failure_to_import, names))):
        return sorted(failures)
    try:
        config = ringloom.CkksConfig.for_depth(1)
        Sampler(config).error(())
        with tempfile.TemporaryDirectory() as folder:
            ringloom.serialization.save_value(config, f"{folder}/config")
            ringloom.serialization.load_value(f"{folder}/config")
    except Exception as error:
        return [f"core cannot sample or save, so a dependency is too old: {error!r}"]
    return []


def problems(stages):
    found = problems_of_core()
    if "torch" in sys.modules and not sys.modules["torch"].cuda.is_available():
        found.append(f"torch {sys.modules['torch'].__version__} sees no GPU")
    for stage in stages:
        found += filter(None, map(failure_to_import, MODULES.get(stage, ())))
        missing = (x for x in PROGRAMS.get(stage, ()) if not any(map(shutil.which, x)))
        found += [f"{' or '.join(names)} is not on PATH" for names in missing]
    if "build" not in stages and not (ROOT / "build/gpu/site").is_dir():
        found.append("nothing has been built yet: name the stage build too")
    return list(dict.fromkeys(found))


if __name__ == "__main__":
    if lacking := problems(sys.argv[1:]):
        sys.exit("tests/gpu/run.sh cannot start:\n" + "\n".join(f"  {x}" for x in lacking))
