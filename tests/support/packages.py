"""Packages that exist only for a test."""


def install_fake(folder, package, schemes, source):
    """Lay out an installed plugin in `folder`, and return the folder to put on the path."""
    module = package.replace("-", "_")
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (folder / f"{module}.py").write_text(source)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    claims = "".join(f"{scheme} = {module}\n" for scheme in schemes)
    (info / "entry_points.txt").write_text(f"[statekeep.backends]\n{claims}")
    return folder
