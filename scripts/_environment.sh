# Sourced by the other scripts. `use_environment EXTRA...` makes .venv if needed, and puts it on the PATH.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# On Windows, a virtual environment keeps its programs in Scripts.
programs_of() {
    if [ -d "$1/Scripts" ]; then echo "$1/Scripts"; else echo "$1/bin"; fi
}

use_environment() {
    local venv=$root/.venv python=${PYTHON:-python3} extras stamp
    extras=$(IFS=,; echo "$*")
    stamp=$venv/installed-$extras
    if [ ! -x "$(programs_of "$venv")/pip" ]; then
        "$python" -c 'import sys; sys.exit("Python 3.11 or later is needed; set PYTHON." if sys.version_info < (3, 11) else 0)'
        "$python" -m venv "$venv"
    fi
    PATH=$(programs_of "$venv"):$PATH
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing into $venv" >&2
        (cd "$root" && python -m pip install --quiet --editable ".${extras:+[$extras]}" >&2)
        cp "$root/pyproject.toml" "$stamp"
    fi
}
