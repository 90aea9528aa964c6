"""Copies the web page's libraries from `node_modules`, unchanged, with their licences, versions and hashes.

To upgrade one, change package.json, run `npm install`, and then `python -m scripts.page_libraries`.
With `--check`, it fails if what is shipped differs.
"""

import hashlib
import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "sparkctl/page/vendor"
LIBRARIES = {
    "htm": ["dist/htm.mjs"],
    "preact": ["dist/preact.mjs", "hooks/dist/hooks.mjs"],
    "uplot": ["dist/uPlot.iife.min.js", "dist/uPlot.min.css"],
}


def wanted_files():
    files, lines = (
        {},
        ["These files are unchanged copies from the npm packages. Each has its SHA-256 beside it."],
    )
    for name, paths in LIBRARIES.items():
        package = ROOT / "node_modules" / name
        about = json.loads((package / "package.json").read_bytes())
        files[f"LICENSE-{name}.txt"] = (package / "LICENSE").read_bytes()
        lines += ["", f"{name} {about['version']} ({about['license']})"]
        for path in paths:
            files[Path(path).name] = data = (package / path).read_bytes()
            lines.append(f"  {hashlib.sha256(data).hexdigest()}  {path}")
    return files | {"VERSIONS.txt": "\n".join([*lines, ""]).encode()}


def main():
    wanted = wanted_files()
    if "--check" not in sys.argv:
        for name, data in wanted.items():
            (FOLDER / name).write_bytes(data)
    if {file.name: file.read_bytes() for file in FOLDER.iterdir()} != wanted:
        sys.exit(f"{FOLDER} differs from the packages; run `python -m scripts.page_libraries`")


if __name__ == "__main__":
    main()
