#!/bin/sh
# Makes sure that Java 17 or newer is there for Spark. Installs it where that needs no password;
# otherwise prints the one command that does, and exits 1.
set -u

has_java() {
    version=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
    [ "${version:-0}" -ge 17 ]
}

has() { command -v "$1" >/dev/null 2>&1; }

has_java && exit 0

if [ -n "${JAVA_HOME:-}" ]; then
    echo "Spark needs Java 17 or newer, and JAVA_HOME ($JAVA_HOME) holds none. Run: unset JAVA_HOME" >&2
    exit 1
fi

sudo=sudo
[ "$(id -u)" -eq 0 ] && sudo=
if has apt-get; then
    install="${sudo:+sudo }apt-get update -qq && ${sudo:+sudo }apt-get install -y -qq default-jre-headless"
elif has dnf; then
    install="${sudo:+sudo }dnf install -y java-21-openjdk-headless"
elif has pacman; then
    install="${sudo:+sudo }pacman -S --noconfirm jre21-openjdk-headless"
elif has brew; then
    install="brew install --cask temurin@21"
else
    echo "Spark needs Java 17 or newer. Install it, and put java on PATH or set JAVA_HOME." >&2
    exit 1
fi

if [ -z "$sudo" ] || sudo -n true 2>/dev/null; then
    echo "Installing Java for Spark: $install" >&2
    sh -c "$install" >&2 && has_java && exit 0
fi
echo "Spark needs Java 17 or newer. Install it with: $install" >&2
exit 1
