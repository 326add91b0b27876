#!/bin/sh
# Makes sure that Java, Maven or clang is installed. Otherwise it prints the command that installs it, and exits 1.
#
#   ensure-installed.sh java|maven|clang PYTHON [--unattended]
#
# At a terminal it asks before it installs anything. Without a terminal it installs only as root. With --unattended,
# which the test targets pass, it may then also use a sudo that needs no password.
set -u
tool=$1 python=$2 unattended=${3:-}

has() { command -v "$1" >/dev/null 2>&1; }

case $tool in
java)
    why_missing() { "$python" -m turnout.runtime.java; }
    apt=default-jre-headless dnf=java-21-openjdk-headless pacman=jre21-openjdk-headless brew="--cask temurin@21"
    ;;
maven)
    why_missing() { has mvn || echo "The tests fetch ZooKeeper, BookKeeper and Pulsar with Maven, and mvn is not on PATH"; }
    apt=maven dnf=maven pacman=maven brew=maven
    ;;
clang)
    why_missing() { has clang || echo "The fuzzer's build of the kernels needs clang, which is not on PATH"; }
    apt="clang libclang-rt-dev llvm" dnf="clang compiler-rt llvm" pacman="clang compiler-rt llvm" brew=llvm
    ;;
esac

problem=$(why_missing) || exit 1
[ -z "$problem" ] && exit 0
echo "$problem." >&2
if [ "$tool" = java ] && [ -n "${JAVA_HOME:-}" ]; then
    echo "Point JAVA_HOME at a newer Java, or run: unset JAVA_HOME" >&2
    exit 1
fi

sudo="sudo "
[ "$(id -u)" -eq 0 ] && sudo=
if has apt-get; then
    install="${sudo}apt-get update -qq && ${sudo}apt-get install -y -qq $apt"
elif has dnf; then
    install="${sudo}dnf install -y $dnf"
elif has pacman; then
    install="${sudo}pacman -S --noconfirm $pacman"
elif has brew; then
    install="brew install $brew"
    [ "$tool" != java ] && [ "$unattended" = --unattended ] && sudo= # Only Java's cask asks for a password.
else
    exit 1
fi

may_install() {
    if [ -t 0 ]; then
        printf 'Install it now with `%s`? [y/N] ' "$install" >&2
        read -r answer && case $answer in [yY] | [yY][eE][sS]) ;; *) false ;; esac
    else
        [ -z "$sudo" ] || { [ "$unattended" = --unattended ] && sudo -n true 2>/dev/null; }
    fi
}

if may_install; then
    echo "Running: $install" >&2
    sh -c "$install" >&2 && [ -z "$(why_missing)" ] && exit 0
fi
echo "To install it, run: $install" >&2
exit 1
