#!/bin/sh
# Installs the last commit as users would, from a wheel and from a git URL, and uses it outside the checkout.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export FUSEIR_CACHE_DIR="$scratch/cache" PIP_DISABLE_PIP_VERSION_CHECK=1

git clone --quiet "$checkout" clone
cp clone/examples/chain.fuse clone/examples/model.py .
"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./clone
rm -rf clone

for source in wheels/*.whl "git+file://$checkout"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/fuseir run chain.fuse --check
  venv/bin/fuseir inspect model.py:layer_norm --arg 'f32[N, D]' --arg 'f32[D]' --arg 'f32[D]' --html page.html
  ls venv/lib/*/site-packages/fuseir/py.typed
  venv/bin/pip uninstall --quiet --yes fuseir
done
