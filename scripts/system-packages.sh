#!/bin/sh
# Installs what pip cannot, if it is missing. Without the right to, prints the command that does.
#   system-packages.sh venv PYTHON    what PYTHON needs to make a virtual environment
#   system-packages.sh open3d         the libraries that the Open3D in .venv links to
#   system-packages.sh window         what Open3D draws with, and a virtual display for the viewer's tests
set -eu

case "$1" in
venv)
    "$2" -c 'import ensurepip' 2>/dev/null && exit 0
    need="Python's venv module"
    debian=$("$2" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    fedora=python3-pip
    ;;
open3d)
    # On a platform without Open3D-ML, Open3D is not installed and nothing is missing.
    .venv/bin/python -c 'import importlib.util as u; u.find_spec("open3d") and __import__("open3d")' \
        2>/dev/null && exit 0
    need="Open3D's system libraries"
    debian="libusb-1.0-0 libegl1 libgl1 libx11-6 libudev1 libidn2-0"
    fedora="libusb1 libglvnd-egl libglvnd-glx libX11 systemd-libs libidn2"
    ;;
window)
    command -v Xvfb >/dev/null && ls /usr/share/vulkan/icd.d/lvp_icd*.json >/dev/null 2>&1 && exit 0
    need="Vulkan and a virtual display"
    debian="libvulkan1 mesa-vulkan-drivers xvfb"
    fedora="vulkan-loader mesa-vulkan-drivers xorg-x11-server-Xvfb"
    ;;
esac

if command -v apt-get >/dev/null; then
    install="apt-get update && apt-get install -y --no-install-recommends $debian"
elif command -v dnf >/dev/null; then
    install="dnf install -y $fedora"
else
    echo "Install $need with your package manager. Debian calls them: $debian" >&2
    exit 1
fi

if [ "$(id -u)" = 0 ]; then
    sh -c "$install"
elif sudo -n true 2>/dev/null; then
    sudo sh -c "$install"
else
    printf "To install %s, run:\n    sudo sh -c '%s'\n" "$need" "$install" >&2
    exit 1
fi
