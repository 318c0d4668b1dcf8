# shellcheck shell=bash
# Sourced by the other scripts. Everything that they install goes under .venvs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Without bytecode, `import torch` takes five times as long.
export UV_COMPILE_BYTECODE=1 UV_NATIVE_TLS=1 PYO3_BUILD_EXTENSION_MODULE=1
PYTHON=${PYTHON:-python3}

uv() {
    if [ ! -x .venvs/uv/bin/uv ]; then
        "$PYTHON" -m venv .venvs/uv
        .venvs/uv/bin/pip install --quiet uv
    fi
    .venvs/uv/bin/uv --quiet "$@"
}

# enter_environment NAME PYTHON
enter_environment() {
    local folder=$PWD/.venvs/$1
    [ -d "$folder" ] || uv venv --python "$2" "$folder"
    export VIRTUAL_ENV=$folder PATH=$folder/bin:$PATH:$PWD/.venvs/uv/bin
}

install_packages() {
    echo "Installing $* into ${VIRTUAL_ENV#"$PWD"/}" >&2
    uv pip install "$@"
}

# use_environment NAME PYTHON PIP_ARGUMENT...
use_environment() {
    enter_environment "$1" "$2"
    install_packages "${@:3}"
}

install_memwhy() {
    echo "Building memwhy" >&2
    uv pip install --reinstall-package memwhy .
}

install_system_packages() {
    if ! dpkg -s "$@" &> /dev/null; then
        apt-get update -qq
        apt-get install -qq --yes --no-install-recommends "$@"
    fi
}

# use_conda NAME PACKAGE...: its programs go last on PATH.
use_conda() {
    local folder=$PWD/.venvs/$1
    [ -d "$folder" ] || micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${@:2}"
    export PATH=$PATH:$folder/bin
}
