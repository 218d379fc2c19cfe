import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PROJECT = PYPROJECT["project"]
NEEDED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["voice"]]


def test_the_package_imports_only_what_it_requires():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "livelab").rglob("*.py"))
    imported = set(re.findall(r"^ *(?:import|from(?= \S+ import)) (\w+)", source, re.MULTILINE))
    assert {"numpy", "piper_tts"} < imported
    required = {canonicalize_name(Requirement(line).name) for line in NEEDED}
    required |= {"livelab", "pydantic-core"}  # pydantic pins its core to one release
    providers = metadata.packages_distributions()
    for module in imported & providers.keys() - sys.stdlib_module_names:
        assert required & set(map(canonicalize_name, providers[module])), module
