"""What tests, drills, demos and benchmarks share: one launcher, one stand-in backend and one relay.

`make demo` installs no Python library, so `processes`, `waiting` and `gateway` import none.
"""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Another build shows whether a new test fails without its fix.
DIST = Path(os.environ.get("E2E_DIST", ROOT / "dist")).resolve()
