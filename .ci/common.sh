# What the scripts in this folder share. They source it, and then run from the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PATH="$PATH:/usr/sbin"

# Vendors' files may not be shipped, so they lie beside the checkout.
export STREAMLABEL_TEST_DATA="${STREAMLABEL_TEST_DATA:-$PWD/../shared/data}"
export STREAMLABEL_TEST_NO_SKIPS=1

as_root=()
((EUID == 0)) || as_root=(sudo)

# need PROGRAM:PACKAGE... installs Debian's package of each program that is missing.
need() {
    local each missing=()
    for each in "$@"; do
        command -v "${each%%:*}" >/dev/null || missing+=("${each##*:}")
    done
    if ((${#missing[@]})); then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}

need_servers() {
    need mosquitto:mosquitto java:default-jre-headless
    # Debian keeps PostgreSQL's programs off the path.
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || need initdb:postgresql
}

# Debian has no Litestream.
need_litestream() {
    local prefix=$PWD/.venv-litestream
    [[ -x $prefix/bin/litestream ]] ||
        micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge 'litestream>=0.5.10,<0.6'
    export PATH="$prefix/bin:$PATH"
}

# Unlike pip, uv can resolve to the lowest versions, and for another Python than its own.
uv() {
    if [[ ! -x .venv-uv/bin/uv ]]; then
        python3 -m venv .venv-uv
        .venv-uv/bin/pip install --quiet uv >&2
    fi
    .venv-uv/bin/uv --quiet "$@"
}

# declared EXPRESSION prints, one a line, a list that is taken from pyproject.toml as `toml`.
declared() {
    python3 -c "import tomllib
toml = tomllib.load(open('pyproject.toml', 'rb'))
print(*($1), sep='\n')"
}
