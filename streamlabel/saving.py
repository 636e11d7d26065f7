"""Small files that must survive a crash."""

import os
from pathlib import Path


def replace_file(path: Path, content: bytes, draft: Path | None = None) -> None:
    """Leave the old content or the new, never a part. A crash's draft is reused the next time."""
    path = path.resolve()  # a link stays a link
    draft = draft or path.with_name(path.name + ".part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
