#!/bin/sh
# Runs a command, or a shell, beside a real two-node Slurm: ci/slurm.sh FOLDER [COMMAND...]
#
# The cluster has a network of its own, with only a loopback device, and ends with the command.
# Meanwhile `FOLDER/enter COMMAND...` joins it. $NODE_PREFIX, if set, starts each node's daemon.
#
#   node    partitions   feature   GRES
#   alpha   main         gfx90a    gpu:1
#   beta    main, rdna   gfx1100   gpu:1
set -eu
PATH=$PATH:/usr/sbin

if [ -z "${INSIDE_CLUSTER-}" ]; then
    [ $# -gt 0 ] || { echo "usage: $0 FOLDER [COMMAND...]" >&2; exit 2; }
    folder=$(realpath -m "$1")
    shift
    [ $# -gt 0 ] || set -- "${SHELL:-sh}"
    mkdir "$folder"
    # The daemons must be root, and able to set their groups.
    as_root='' join=''
    [ "$(id -u)" = 0 ] || as_root='--map-auto --map-root-user' join='--user --preserve-credentials'
    cat >"$folder/enter" <<END
#!/bin/sh
SLURM_CONF='$folder/slurm.conf' exec nsenter --target $$ $join --net --uts -- "\$@"
END
    chmod +x "$folder/enter"
    # shellcheck disable=SC2086
    INSIDE_CLUSTER=$folder exec unshare $as_root --net --uts --pid --kill-child --mount-proc "$0" "$@"
fi

folder=$INSIDE_CLUSTER
unset INSIDE_CLUSTER
hostname localhost
ip link set lo up
# With no address but 127.0.0.1, glibc takes the machine to have no IPv4, and resolves no name.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF="$folder/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=hipship
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/controller.pid
SlurmdPidFile=$folder/%n.pid
SlurmctldLogFile=$folder/controller.log
SlurmdLogFile=$folder/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
NodeName=alpha NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CPUs=2 Features=gfx90a Gres=gpu:1
NodeName=beta NodeHostname=localhost NodeAddr=127.0.0.1 Port=6822 CPUs=2 Features=gfx1100 Gres=gpu:1
PartitionName=main Nodes=alpha,beta Default=YES MaxTime=60
PartitionName=rdna Nodes=beta MaxTime=60
END
echo 'Name=gpu File=/dev/null Flags=no_gpu_env' >"$folder/gres.conf"
# Newer daemons would take control groups from systemd.
slurmd -V | grep -q ' 2[0-3]\.' || echo 'CgroupPlugin=disabled' >"$folder/cgroup.conf"

(umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munge.pid" --log-file="$folder/munge.log" --seed-file="$folder/munge.seed"
slurmctld -D >/dev/null 2>&1 &
for node in alpha beta; do
    ${NODE_PREFIX-} slurmd -D -N $node >/dev/null 2>&1 &
done

tries=0
until [ "$(sinfo --noheader --partition=main --states=idle --format=%D 2>/dev/null)" = 2 ]; do
    tries=$((tries + 1))
    [ $tries -lt 300 ] || { tail "$folder"/*.log >&2; exit 3; }
    sleep 0.2
done
"$@"
