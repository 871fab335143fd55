#!/bin/sh
# Prints the path of the Python of a version, or else that of the default one.
#   find-python.sh 3.14
# It asks for that from the root folder, because pyenv's python3 fails beside a .python-version that it lacks.
where='import sys; print(sys.executable)'
PYENV_VERSION=$1 "python$1" -c "$where" 2>/dev/null || (cd / && python3 -c "$where")
