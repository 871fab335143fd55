#!/bin/sh
# Installs the committed project as users do, each time in a clean environment outside the checkout, and uses it:
# from a wheel, from git, without Open3D, and by the README's `make demo`.
#   check-install.sh PYTHON
set -eu

python=${1:-python3}
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
git clone --quiet "$root" "$work/clone"

install() {
    echo "== pip install $1"
    rm -rf "$work/venv"
    "$python" -m venv "$work/venv"
    "$work/venv/bin/pip" install --quiet "$1"
    "$work/venv/bin/pip" check
}

# Needs the priors and the configs, but not Open3D.
use_codec() {
    cd "$(mktemp -d "$work/use.XXXXXX")"
    "$work/venv/bin/o3d-nir" demo --side 48
    "$work/venv/bin/o3d-nir" encode demo/knot.ply own.nir --config multiscale --quality 5
    "$work/venv/bin/o3d-nir" decode own.nir back.ply
    "$work/venv/bin/o3d-nir" view demo/knot.ply back.ply --png back.png
    diff -r "$work/clone/configs" "$work"/venv/lib/*/site-packages/o3d_nir/configs
    diff -r "$work/clone/o3d_nir/priors" "$work"/venv/lib/*/site-packages/o3d_nir/priors
}

use_pipeline() {
    "$work/venv/bin/o3d-nir" run torch -c multiscale --dataset_path demo --dataset.pattern knot.ply \
        --split test --pipeline.quality 5
}

"$python" -m venv "$work/venv"
"$work/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$work" "$work/clone"
for source in "$work"/o3d_nir-*.whl "git+file://$work/clone"; do
    install "$source"
    use_codec
    use_pipeline
    cmp own.nir test/CloudFolder/knot.ply.nir
done

echo "== without Open3D"
"$work/venv/bin/pip" uninstall --quiet --yes open3d-cpu
use_codec
use_pipeline 2>&1 | grep "pip install"
rm -rf "$work/venv"

echo "== make demo"
make --directory "$work/clone" PYTHON="$python" demo
echo "Every install works."
