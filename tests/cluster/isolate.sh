#!/usr/bin/env bash
# isolate.sh COMMAND...: runs it from the checkout, in namespaces where root is the host's user
# 200000. A kubelet rewrites kernel settings, so it must never run as the host's root.
# Every process, mount and file of the command ends with it.
set -euo pipefail
script=tests/cluster/isolate.sh
cd "$(dirname "$0")/../.."

case $1 in
--map-ids)
  shift
  # That user may be unable to enter the folders above the checkout.
  mount --bind --read-only . /mnt
  cd /mnt
  coproc holder { exec unshare --user sh -c 'echo; exec cat'; }
  read -r <&"${holder[0]}"
  for map in uid_map gid_map; do echo "0 200000 65536" >"/proc/$holder_PID/$map"; done
  nsenter --user --target "$holder_PID" \
    unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
    env --ignore-environment TERM="${TERM:-dumb}" PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp \
    "$script" --inside "$@"
  ;;
--inside)
  shift
  for folder in /run /var/lib /var/log /tmp; do mount -t tmpfs tmpfs "$folder"; done
  mount --make-rshared /
  hostname node
  ip link set lo up
  ip link add pods type bridge
  ip address add 10.88.0.1/24 dev pods
  ip link set pods up
  "$@" # not by exec: this shell is process 1, and reaps the orphans
  ;;
*)
  sudo=()
  ((EUID == 0)) || sudo=(sudo)
  exec "${sudo[@]}" unshare --mount "$script" --map-ids "$@"
  ;;
esac
