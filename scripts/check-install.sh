#!/bin/sh
# Installs the committed project as users do, each time in a clean environment outside the checkout, and uses it:
# the codec alone from a wheel and from git, and then with Open3D-ML.
#   check-install.sh PYTHON_WITH_OPEN3D NEWEST_PYTHON
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
data=$root/../shared/data
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
git clone --quiet "$root" "$work/clone"
PATH=$work/venv/bin:$PATH

install() {
    echo "== $("$1" -V): pip install $2"
    rm -rf "$work/venv"
    "$1" -m venv "$work/venv"
    pip install --quiet "$2"
    pip check
    cd "$(mktemp -d "$work/use.XXXXXX")"
}

use_codec() {
    o3d-nir demo --side 48
    o3d-nir encode demo/knot.ply own.nir --config multiscale --quality 5
    o3d-nir decode own.nir back.ply
    o3d-nir view demo/knot.ply back.ply --png back.png
    diff -r "$work/clone/configs" "$work"/venv/lib/*/site-packages/o3d_nir/configs
    diff -r "$work/clone/o3d_nir/priors" "$work"/venv/lib/*/site-packages/o3d_nir/priors
}

use_real_clouds() {
    [ -d "$data" ] || { echo "../shared is absent, so no real cloud is tried"; return; }
    xz --decompress --stdout "$data/voxelized/longdress_1300.ply.xz" >longdress.ply
    for cloud in longdress.ply "$data/lidar/object_000003.bin" "$data/scans/autzen_trim.laz"; do
        o3d-nir encode "$cloud" exact.nir --force
        o3d-nir decode exact.nir "back.${cloud##*.}" --force
        cmp "$cloud" "back.${cloud##*.}"
    done
    o3d-nir encode longdress.ply lossy.nir --quality 5
    o3d-nir decode lossy.nir lossy.ply
    o3d-nir compare longdress.ply lossy.ply --json | python -c 'import json, sys; sys.exit(json.load(sys.stdin)["d1_psnr"] < 65)'
}

check_size() {
    size=$(du --summarize --block-size=1MB "$work/venv" | cut -f1)
    echo "The base install takes $size MB."
    [ "$size" -lt 650 ]
}

use_pipeline() {
    o3d-nir run torch -c multiscale --dataset_path demo --dataset.pattern knot.ply --split test --pipeline.quality 5
}

"$2" -m venv "$work/venv"
pip wheel --quiet --no-deps --wheel-dir "$work" "$work/clone"
wheel=$(echo "$work"/o3d_nir-*.whl)

install "$2" "$wheel"
check_size
use_codec
use_real_clouds
use_pipeline 2>&1 | grep 'o3d-nir\[open3d\]'

install "$2" "git+file://$work/clone"
check_size
use_codec

install "$1" "$wheel[open3d]"
(cd "$work" && ln -s venv .venv && "$root/scripts/system-packages.sh" open3d)
use_codec
use_pipeline
cmp own.nir test/CloudFolder/knot.ply.nir

echo "== beside an Open3D-ML and a torch that are there already"
pip uninstall --quiet --yes o3d-nir
pip freeze >before.txt
pip install --quiet "$wheel"
pip freeze --exclude o3d-nir | diff before.txt -
echo "Every install works."
