#!/usr/bin/env bash
# install.sh FOLDER: what a node needs, on Debian. It needs micromamba, and root or sudo.
set -euo pipefail
folder=$(realpath --canonicalize-missing "$1")

missing=()
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
for pair in buildah:buildah mmdebstrap:mmdebstrap openssl:openssl ip:iproute2 iptables:iptables; do
  PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
sudo=()
((EUID == 0)) || sudo=(sudo)
"${sudo[@]}" apt-get update -qq
if ((${#missing[@]})); then
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}"
fi

rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder" --channel conda-forge \
  kubernetes-{node,server,client}=1.34 kubernetes-helm etcd

# Unpacked and not installed, since containerd's package would start it on the host, as root.
mkdir "$folder/debian"
cd "$folder/debian"
apt-get download -qq containerd runc containernetworking-plugins
for package in *.deb; do dpkg-deb --extract "$package" .; done
rm ./*.deb
