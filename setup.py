"""Maps the source folders to packages and places the .pth file that registers us with lm-eval."""

from pathlib import Path

from setuptools import find_namespace_packages, setup
from setuptools.command.build_py import build_py

FOLDERS = {
    "ihtox_eval": "ihtox_eval",
    "ihtox_eval.tasks": "tasks",
    "ihtox_eval.model_wrappers": "model_wrappers",
}


class BuildWithPth(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes its files from install_lib and ignores build_lib.
        editable = self.editable_mode
        folder = self.get_finalized_command("install").install_lib if editable else self.build_lib
        Path(folder).mkdir(parents=True, exist_ok=True)
        # .pth files load in name order: ours must follow an editable install's own.
        Path(folder, "ihtox_eval_hook.pth").write_text(
            "import ihtox_eval.harness.registration as r; r.install_hook()\n"
        )


setup(
    package_dir=FOLDERS,
    packages=[
        f"{package}.{child}".rstrip(".")
        for package, folder in FOLDERS.items()
        # Folders of data count too: setuptools warns that it will stop shipping unlisted ones.
        for child in ["", *find_namespace_packages(folder, exclude=["*__pycache__"])]
    ],
    cmdclass={"build_py": BuildWithPth},
)
