#!/bin/sh
# Usage: in_environment.sh NAME ARGUMENTS...
# Runs another Python on this checkout, and installs it under $ENVIRONMENTS first if need be. That takes micromamba,
# and for the last two, which are emulated, apt on x86-64 Debian.
#
#   oldest, newest      the first and last Python and NumPy that fuseir supports, with all that the tests use
#   3.12, 3.14t, ...    that Python, free-threaded with a `t`
#   mkl, openmp         conda-forge's NumPy on MKL, or on an OpenMP build of OpenBLAS
#   aarch64, windows    Python for Arm Linux under QEMU, or for Windows under Wine
set -eu
NEWEST=3.15
name=$1
shift
checkout=$(cd "$(dirname "$0")/.." && pwd)
home=${ENVIRONMENTS:-$checkout/build/environments}/$name
unset PYTHONDONTWRITEBYTECODE

# Prints the package's own, and those of the extras that are named.
requirements() {
  "${PYTHON:-python3}" - "$checkout/pyproject.toml" "$@" <<'END'
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
wanted = project["dependencies"] + [each for name in sys.argv[2:] for each in project["optional-dependencies"][name]]
print(*(each for each in wanted if not each.startswith("fuseir")), sep="\n")
END
}

case $name in
  oldest | newest) wanted=$(requirements test dask dev) ;;
  *) wanted=$(requirements test) ;;
esac

conda() { micromamba create --yes --prefix "$home/python" --override-channels --channel conda-forge "$@" >/dev/null; }
pip_install() { "$@" --quiet --disable-pip-version-check --no-compile --only-binary :all: --requirement "$home/wanted"; }
launcher() { printf '#!/bin/sh\n%s\n' "$2" >"$home/python/bin/$1" && chmod +x "$home/python/bin/$1"; }

native() {
  conda pip "$@"
  pip_install "$home/python/bin/python" -m pip install
  launcher fuseir "exec '$home/python/bin/python' -m fuseir \"\$@\""
}

foreign() {
  conda --platform "$1" python=3.12
  shift
  pip_install "${PYTHON:-python3}" -m pip install --target "$home/site" --python-version 3.12 "$@"
}

unpack_debs() {
  mkdir -p "$home/debs/partial"
  apt-get install -qq --download-only --reinstall --no-install-recommends -o Debug::NoLocking=1 \
    -o Dir::Cache::archives="$home/debs" "$@"
  for each in "$home"/debs/*.deb; do dpkg -x "$each" "$home/root"; done
  rm -r "$home/debs"
}

install() {
  case $name in
    oldest) echo 'numpy==2.1.*' >>"$home/wanted" && native python=3.11 ;;
    newest) native "python=$NEWEST=*_cp${NEWEST%.*}${NEWEST#*.}" ;;
    *t) native python="${name%t}" python-freethreading ;;
    mkl) native python=3.12 numpy 'libblas=*=*mkl' ;;
    openmp) native python=3.12 numpy 'libblas=*=*openblas' 'libopenblas=*=*openmp*' ;;
    aarch64)
      unpack_debs qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross libgcc-s1-arm64-cross
      foreign linux-aarch64 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
      # `-0` makes this script Python's `sys.executable`, so that tests can start another.
      rm "$home/python/bin/python"
      launcher python "exec '$home/root/usr/bin/qemu-aarch64-static' -cpu neoverse-n1 -0 \"\$0\" \
        -L '$home/root/usr/aarch64-linux-gnu' '$home/python/bin/python3.12' \"\$@\""
      launcher fuseir "exec '$home/python/bin/python' -m fuseir \"\$@\""
      ;;
    windows)
      unpack_debs wine wine64 libwine libz-mingw-w64
      ln -sf wineserver64 "$home/root/usr/lib/wine/wineserver"
      cp "$home/root/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$home/root/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/"
      foreign win-64 --platform win_amd64 colorama
      # Wine 8 aborts in the query that the `platform` module makes.
      echo 'import sys; sys.modules["_wmi"] = None' >"$home/site/sitecustomize.py"
      ;;
    *) native python="$name" ;;
  esac
}

if [ "$(cat "$home/installed" 2>/dev/null)" != "$NEWEST $wanted" ]; then
  rm -rf "$home"
  mkdir -p "$home"
  echo "$wanted" >"$home/wanted"
  install
  echo "$NEWEST $wanted" >"$home/installed"
fi

if [ "$name" != windows ]; then
  PYTHONPATH=$checkout:$home/site exec "$home/python/bin/python" "$@"
fi

wine=$home/root/usr/lib/wine
export WINEPREFIX="$home/prefix" WINESERVER="$wine/wineserver64" WINELOADER="$wine/wine64" WINEDEBUG=-all
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b' LD_LIBRARY_PATH="$home/root/usr/lib/x86_64-linux-gnu"
export WINEPATH="Z:$home/python/Library/bin" PYTHONPATH="Z:$checkout;Z:$home/site"
# Python under Wine needs pipes for its streams, and a pipeline has the status of its last command.
echo | { "$WINELOADER" "$home/python/python.exe" "$@" 2>&1 && echo 0 >"$home/status" || echo $? >"$home/status"; } | cat
exit "$(cat "$home/status")"
