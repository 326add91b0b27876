#!/bin/sh
# Makes sure that Maven is there to fetch the jars that tests run. Installs it where that needs no password;
# otherwise prints the one command that does, and exits 1.
set -u

has() { command -v "$1" >/dev/null 2>&1; }

has mvn && exit 0

sudo="sudo "
[ "$(id -u)" -eq 0 ] && sudo=
if has apt-get; then
    install="${sudo}apt-get update -qq && ${sudo}apt-get install -y -qq maven"
elif has dnf; then
    install="${sudo}dnf install -y maven"
elif has pacman; then
    install="${sudo}pacman -S --noconfirm maven"
elif has brew; then
    install="brew install maven"
    sudo=
else
    echo "ZooKeeper, BookKeeper and Pulsar are fetched with Maven. Install it, and put mvn on PATH." >&2
    exit 1
fi

if [ -z "$sudo" ] || sudo -n true 2>/dev/null; then
    echo "Installing Maven: $install" >&2
    sh -c "$install" >&2 && has mvn && exit 0
fi
echo "ZooKeeper, BookKeeper and Pulsar are fetched with Maven. Install it with: $install" >&2
exit 1
