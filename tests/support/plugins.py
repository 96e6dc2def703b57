"""Making a package look installed, as another project that extends fairtrial would be."""

import os
import shutil


def install_plugin(folder, module, entry_points):
    """Put a module and its entry points in `folder`, and return the environment for a program that should find them.

    `entry_points` maps each group to its lines, such as {"fairtrial.runtimes": "toy = toy_runtime:ToyRuntime"}.
    """
    info = folder / f"{module.stem}-1.0.dist-info"
    info.mkdir(parents=True)
    shutil.copy(module, folder)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module.stem}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("".join(f"[{group}]\n{lines}\n" for group, lines in entry_points.items()))
    return {**os.environ, "PYTHONPATH": str(folder)}
