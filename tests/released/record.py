"""Record what a release promises to keep: its public surface, and files in its formats.

Run it once for each release, on that release's code, and commit the new folder:

    PYTHONPATH=RELEASE_CHECKOUT:tests python tests/released/record.py tests/released/COMMIT
"""

import json
import sys
from pathlib import Path

from support import stored_files, surface


def main(folder):
    folder.mkdir(exist_ok=True)
    lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(surface.describe().items())]
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    stored_files.write(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
