#!/bin/sh
# Create .venv, with pip and uv in it, for the Python version in .python-version:
#   create_venv.sh [PYTHON]
# This is a shell script because it runs before any suitable Python is known to exist.
set -eu
version=$(cat .python-version)
python=${1:-}
export UV_SYSTEM_CERTS=1

has_expected_version() {
  "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

exit_with_hint() {
  if command -v pyenv >/dev/null; then
    hint="pyenv install $version"
  else
    hint="curl -LsSf https://astral.sh/uv/install.sh | sh && ~/.local/bin/uv python install $version"
  fi
  echo "Error: ray-asr needs Python $version, and $1. Run this, then make again: $hint" >&2
  exit 2
}

if has_expected_version .venv/bin/python && [ -x .venv/bin/uv ]; then
  exit 0
fi

if ! uv=$(command -v uv) || ! "$uv" --version >/dev/null 2>&1; then
  bootstrap=$(mktemp -d)
  trap 'rm -rf "$bootstrap"' EXIT
  # Outside the checkout, since pyenv's python3 fails where .python-version is not installed.
  (cd "$bootstrap" && python3 -m venv . && bin/python -m pip install --quiet uv) ||
    exit_with_hint "uv, which finds or downloads it, could not be installed"
  uv=$bootstrap/bin/uv
fi

# In the checkout, pyenv's shims select the version. If pyenv lacks it they fail, which stops uv, so
# the second attempt searches, and downloads, from another directory.
set -- --quiet --clear --seed --python "${python:-$version}" "$PWD/.venv"
"$uv" venv --no-python-downloads "$@" 2>/dev/null || "$uv" --directory / venv "$@" ||
  exit_with_hint "uv could neither find nor download it"
has_expected_version .venv/bin/python || exit_with_hint "PYTHON=$python is another version"
"$uv" pip install --quiet --python .venv --constraint constraints.txt uv
