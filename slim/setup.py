"""Takes the code, the version and the dependencies from the project in the folder above."""

import re
import tomllib
from pathlib import Path

from setuptools import find_namespace_packages, setup

LEFT_OUT = {"accelerate", "datasets", "lm-eval", "pyarrow", "torch", "transformers"}
FOLDERS = {"ihtox_eval": "../ihtox_eval", "ihtox_eval.tasks": "../tasks"}

whole = tomllib.loads(Path("../pyproject.toml").read_text(encoding="utf-8"))
project = whole["project"]
requirements = project["dependencies"] + project["optional-dependencies"]["proxy"]

setup(
    version=project["version"] + "+slim",
    install_requires=[r for r in requirements if re.split(r"[<>=;\[ ]", r)[0] not in LEFT_OUT],
    package_dir=FOLDERS,
    packages=[
        f"{package}.{child}".rstrip(".")
        for package, folder in FOLDERS.items()
        for child in ["", *find_namespace_packages(folder, exclude=["*__pycache__"])]
    ],
    package_data={"": whole["tool"]["setuptools"]["package-data"]["*"]},
    license_files=["../LICENSE"],
)
