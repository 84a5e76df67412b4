# Sourced by the scripts that need the checkout's virtual environment.
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv

# install NAME ARGUMENT...: runs install.py, unless it has done so since its inputs last changed.
install() {
    stamp=$venv/.installed-$1
    shift
    kernels=$root/specchat/backends/llamacpp/kernels
    inputs=$(cat "$root/pyproject.toml" "$kernels/build.py" "$kernels"/src/*.* "$kernels"/src/*/* | cksum)
    [ -f "$stamp" ] && [ "$(cat "$stamp")" = "$inputs" ] && return
    python=${PYTHON:-python3}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "specchat needs Python 3.11 or later. Set PYTHON to one." >&2
        exit 1
    fi
    echo "Installing into $venv." >&2
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
    "$venv/bin/python" "$root/scripts/install/install.py" "$@" >&2
    echo "$inputs" >"$stamp"
}

install_for_development() {
    install development dev,torch torch==2.13.0
}
