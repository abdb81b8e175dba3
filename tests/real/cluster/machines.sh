#!/usr/bin/env bash
# The control plane and the nodes of a test cluster. `Cluster` runs this in the cluster's folder:
#   control        as the first process of new namespaces; the whole cluster ends with it
#   start-node N   and kill-node N, in the namespaces of `control`
# No route leads out of the cluster's network.
set -euo pipefail
self=$(realpath "$0")

await() {
  for _ in $(seq 1200); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.1
  done
  echo "timed out: $*" >&2
  exit 1
}

# A kubelet would write these for the whole machine. Each newly mounted /proc needs masks of its own.
mask_kernel_settings() {
  local setting
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"${setting//\//.}"
    mount --bind "${setting//\//.}" "/proc/sys/${setting%=*}"
  done
}

configure_node() {
  local n=$1
  mkdir -p cni plugins
  ln -sf /usr/lib/cni/{ptp,host-local,loopback} plugins/
  # Hands each new pod to enforcer.py, so that its policies hold before its first process starts.
  cat >plugins/policy <<END
#!/bin/sh
[ "\$CNI_COMMAND" = VERSION ] && exec echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}'
exec curl --silent --fail --unix-socket "$PWD/../enforcer.sock" --data-binary @- \\
  --header "Pod: \$CNI_ARGS" "http://localhost/\$CNI_COMMAND/\$CNI_CONTAINERID"
END
  chmod +x plugins/policy
  # With ptp, what one pod sends to another passes the node's filter, as it would not on a bridge.
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "policy", "node": $n}]}
END
  cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc = { address = "$PWD/containerd.sock" }
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
cni = { bin_dir = "$PWD/plugins", conf_dir = "$PWD/cni" }
END
  # Without cgroups for pods, a kubelet that can resize them panics when one is deleted by force.
  cat >kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: cgroupfs, cgroupsPerQOS: false,
 enforceNodeAllocatable: [], failSwapOn: false, oomScoreAdj: 0, makeIPTablesUtilChains: false, evictionHard: {},
 imageGCHighThresholdPercent: 100, resolvConf: "", volumePluginDir: /var/lib/plugins,
 containerRuntimeEndpoint: "unix://$PWD/containerd.sock", authorization: {mode: AlwaysAllow},
 featureGates: {InPlacePodVerticalScaling: false},
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}}
END
}

node() {
  local n=$1
  cd "node$n"
  hostname "node$n"
  mount --make-rshared /
  mkdir -p var/lib var/log
  ln -sfn /run var/run
  mount --bind var /var
  mount -t tmpfs tmpfs /run
  mask_kernel_settings
  touch isolated
  await ip link show "in$n"
  ip link set lo up
  echo 1 >/proc/sys/net/ipv4/conf/default/disable_ipv6 2>/dev/null || true
  ip addr add "10.77.0.1$n/24" dev "in$n"
  ip link set "in$n" up
  ip route add default via 10.77.0.1
  ip route add "10.244.$((3 - n)).0/24" via "10.77.0.1$((3 - n))"
  echo 1 >/proc/sys/net/ipv4/ip_forward
  configure_node "$n"
  containerd -c containerd.toml >>containerd.log 2>&1 &
  await ctr --address containerd.sock version
  touch started
  until kubelet --kubeconfig ../kubeconfig --config kubelet.yaml --node-ip "10.77.0.1$n" >>kubelet.log 2>&1; do
    sleep 1
  done
}

start_node() {
  local n=$1
  mkdir -p "node$n"
  rm -f "node$n/isolated" "node$n/started"
  unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$self" node "$n" >>"node$n/node.log" 2>&1 &
  echo $! >"node$n/pid"
  await test -e "node$n/isolated"
  ip link add "out$n" master lan type veth peer name "in$n" address "02:00:00:00:00:0$n" netns $!
  ip link set "out$n" up
  await test -e "node$n/started"
}

# The cable goes first: a machine that loses its power closes no connection.
kill_node() {
  ip link delete "out$1"
  kill -9 "$(cat "node$1/pid")"
}

# So that pods can use the tests' fakes, which listen on the loopback of the cluster's own network.
lead_to_loopback() {
  ip addr add "$1/24" dev lan
  echo 1 >/proc/sys/net/ipv4/conf/lan/route_localnet
  nft --file - <<END
table ip loopback {
  chain arriving { type nat hook prerouting priority -100; ip daddr $1 tcp dport 32768-65535 dnat to 127.0.0.1; }
  chain own { type nat hook output priority -100; ip daddr $1 tcp dport 32768-65535 dnat to 127.0.0.1; }
}
END
}

control() {
  local n
  ip link set lo up
  ip link add lan address 02:00:00:00:00:10 type bridge
  ip addr add 10.77.0.1/24 dev lan
  ip addr add 10.96.0.1/32 dev lo # nothing routes Services, so the API server listens at its Service's own address
  ip link set lan up
  lead_to_loopback 10.77.0.2
  openssl genrsa -out accounts.key 2048 2>/dev/null
  echo 'test,admin,1,system:masters' >tokens.csv
  cat >kubeconfig <<END
---
{apiVersion: v1, kind: Config, current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}],
 clusters: [{name: test, cluster: {server: "https://10.77.0.1", certificate-authority: "$PWD/certs/apiserver.crt"}}],
 users: [{name: test, user: {token: test}}]}
END
  etcd --data-dir etcd --unsafe-no-fsync >etcd.log 2>&1 &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.1 --secure-port 443 --cert-dir certs \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --service-account-issuer test \
    --service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP >api.log 2>&1 &
  await curl --fail --cacert certs/apiserver.crt --header 'Authorization: Bearer test' https://10.77.0.1/readyz
  kube-controller-manager --kubeconfig kubeconfig --root-ca-file certs/apiserver.crt \
    --flex-volume-plugin-dir "$PWD/flex" --leader-elect=false --secure-port 0 >controller.log 2>&1 &
  kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 >scheduler.log 2>&1 &
  "$PYTHON" -I "$(dirname "$self")/enforcer.py" >enforcer.log 2>&1 &
  await test -S enforcer.sock
  for n in 1 2; do
    start_node "$n"
    ip route add "10.244.$n.0/24" via "10.77.0.1$n"
  done
  touch started
  wait
}

case $1 in
  control) control ;;
  node) node "$2" ;;
  start-node) start_node "$2" ;;
  kill-node) kill_node "$2" ;;
esac
