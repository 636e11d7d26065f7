"""A virtual environment for each peer, since they need different versions of numba and pandas."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
#: Outside the checkout, so that all checkouts share them.
DEFAULT_FOLDER = Path.home() / ".cache" / "streamlabel-peers"


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    name: str
    requirements: tuple[str, ...]
    least_python: tuple[int, int] = (3, 11)


PEERS = {
    # The newest release for which the Rust engine could be installed.
    "vectorbt": Peer("vectorbt", ("vectorbt[rust]==1.2.0",)),
    "finmlkit": Peer("finmlkit", ("finmlkit==0.1.11",)),
    "ml4t": Peer("ml4t-engineer", ("ml4t-engineer==0.2.1",), (3, 12)),
    "pymlfinance": Peer("pymlfinance", ("pymlfinance==0.1.1", "pandas")),
    "risklab": Peer("RiskLabAI", ("RiskLabAI==3.2.0", "numba"), (3, 12)),
    "purgedcv": Peer("purgedcv", ("purgedcv==0.1.11",)),
    "backtesting": Peer("backtesting.py", ("backtesting==0.6.6",)),
    "ta_lib": Peer("TA-Lib", ("TA-Lib==0.8.4", "pandas")),
}


class Environments:
    def __init__(self, folder: Path, python: str | None = None) -> None:
        self._folder, self._python = folder.absolute(), python
        #: The interpreter of each side that has been asked for.
        self.used: dict[str, str] = {}

    def python(self, side: str) -> str:
        """The side's interpreter. A peer is installed on first use, or when its pins change."""
        if side not in self.used:
            self.used[side] = self._install(side) if side in PEERS else sys.executable
        return self.used[side]

    def _install(self, side: str) -> str:
        peer, home = PEERS[side], self._folder / side
        python, record = str(home / "bin" / "python"), home / "installed.txt"
        wanted = "\n".join(peer.requirements)
        if not record.exists() or record.read_text() != wanted:
            print(f"installing {peer.name} in {home}", file=sys.stderr)
            for command in (
                [self._base_python(peer), "-m", "venv", "--clear", str(home)],
                [python, "-m", "pip", "install", "--quiet", *peer.requirements],
            ):
                if subprocess.run(command, stdout=sys.stderr).returncode:
                    raise BenchmarkError(f"could not install {peer.name}; the cause is above")
            record.write_text(wanted)
        return python

    def _base_python(self, peer: Peer) -> str:
        """Ours if it will do, so that both sides run on the same Python."""
        test = f"import sys; sys.exit(sys.version_info < {peer.least_python})"
        for name in filter(None, (sys.executable, self._python, "python3.12", "python3.13")):
            path = shutil.which(name)
            if path and not subprocess.run([path, "-c", test], capture_output=True).returncode:
                return path
        version = ".".join(map(str, peer.least_python))
        raise BenchmarkError(
            f"{peer.name} needs Python {version} or later: put one on PATH, or give --peer-python"
        )
